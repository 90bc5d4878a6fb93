# "make image" builds the static binary and lays out this file's context in dist/image.
FROM scratch
COPY clusterctl /usr/local/bin/clusterctl
# An empty folder, from which a new volume takes its owner.
COPY --chown=65532:65532 data /var/lib/tapedeck
USER 65532:65532
ENV PATH=/usr/local/bin TAPEDECK_DATA=/var/lib/tapedeck
EXPOSE 7101
HEALTHCHECK --interval=5s --timeout=3s --start-period=30s CMD ["clusterctl", "ready", "127.0.0.1:7101"]
ENTRYPOINT ["clusterctl"]
CMD ["serve"]
