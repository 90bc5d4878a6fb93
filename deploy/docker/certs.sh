#!/bin/sh
# Makes the credentials for compose.yaml, and gives each container a folder with only its own.
# Run it again to hand out renewed certificates and new tokens. No restart is needed.
set -eu
here=$(dirname "$0")
dir=${TAPEDECK_CERTS:-$here/certs}
subnet=${TAPEDECK_SUBNET:-172.30.71}

certs() {
  docker run --rm --network none --no-healthcheck --user "$(id -u):$(id -g)" --volume "$dir:/certs" \
    "${TAPEDECK_IMAGE:-tapedeck}" certs "$@" --dir /certs
}

# The containers' user must read the copies, so it is this folder that keeps the host's users out.
mkdir -p "$dir"
chmod 700 "$dir"
dir=$(cd "$dir" && pwd)

[ -e "$dir/ca.crt" ] || certs init
for n in 1 2 3; do
  [ -e "$dir/n$n.crt" ] || certs member "n$n" "n$n" "$subnet.1$n"
done
[ -e "$dir/admin.crt" ] || certs client admin --role admin
[ -e "$dir/tokens" ] || certs token monitor --role read

for name in n1 n2 n3 admin; do
  install -d -m 755 "$dir/$name"
  install -m 644 "$dir/ca.crt" "$dir/tokens" "$dir/$name"
  install -m 644 "$dir/$name.crt" "$dir/$name/own.crt"
  install -m 644 "$dir/$name.key" "$dir/$name/own.key"
done
