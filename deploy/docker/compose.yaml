# Three members with TLS on one host. Run "make image" and ./certs.sh first.
# docs/operate/deployment.md explains the variables.

x-container: &container
  image: ${TAPEDECK_IMAGE:-tapedeck}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-member: &member
  <<: *container
  restart: unless-stopped
  # A stopping member hands leadership over and syncs everything.
  stop_grace_period: 2m
  environment:
    TAPEDECK_LISTEN: 0.0.0.0:7101
    # Addresses, because Docker forgets the name of a container that is down.
    TAPEDECK_PEERS: "n1=${TAPEDECK_SUBNET:-172.30.71}.11:7101,\
      n2=${TAPEDECK_SUBNET:-172.30.71}.12:7101,\
      n3=${TAPEDECK_SUBNET:-172.30.71}.13:7101"
    TAPEDECK_TLS_CA: /etc/tapedeck/ca.crt
    TAPEDECK_TLS_CERT: /etc/tapedeck/own.crt
    TAPEDECK_TLS_KEY: /etc/tapedeck/own.key
    TAPEDECK_TOKENS: /etc/tapedeck/tokens
    # Docker restarts on any exit code, so a removed member stays down by idling, with its port closed.
    TAPEDECK_IDLE_WHEN_REMOVED: "true"

# Each member makes a run directory of its own on the host's tmpfs. A container's /dev/shm dies with
# it, and so does a tmpfs volume: killing all three would then look like a power loss.
x-run-directories: &run-directories ${TAPEDECK_SHM:-/dev/shm}:/dev/shm

services:
  n1:
    <<: *member
    command: [serve, --name, n1]
    volumes: ["n1:/var/lib/tapedeck", "${TAPEDECK_CERTS:-./certs}/n1:/etc/tapedeck:ro", *run-directories]
    ports: ["${TAPEDECK_PUBLISH:-127.0.0.1}:7101:7101"]
    networks: {default: {ipv4_address: "${TAPEDECK_SUBNET:-172.30.71}.11"}}
  n2:
    <<: *member
    command: [serve, --name, n2]
    volumes: ["n2:/var/lib/tapedeck", "${TAPEDECK_CERTS:-./certs}/n2:/etc/tapedeck:ro", *run-directories]
    ports: ["${TAPEDECK_PUBLISH:-127.0.0.1}:7102:7101"]
    networks: {default: {ipv4_address: "${TAPEDECK_SUBNET:-172.30.71}.12"}}
  n3:
    <<: *member
    command: [serve, --name, n3]
    volumes: ["n3:/var/lib/tapedeck", "${TAPEDECK_CERTS:-./certs}/n3:/etc/tapedeck:ro", *run-directories]
    ports: ["${TAPEDECK_PUBLISH:-127.0.0.1}:7103:7101"]
    networks: {default: {ipv4_address: "${TAPEDECK_SUBNET:-172.30.71}.13"}}

  # The command line, as an admin: docker compose run --rm ctl status
  ctl:
    <<: *container
    profiles: [tools]
    command: [status]
    healthcheck: {disable: true}
    volumes: ["${TAPEDECK_CERTS:-./certs}/admin:/etc/tapedeck:ro"]
    environment:
      TAPEDECK_CLUSTER: "${TAPEDECK_SUBNET:-172.30.71}.11:7101,\
        ${TAPEDECK_SUBNET:-172.30.71}.12:7101,\
        ${TAPEDECK_SUBNET:-172.30.71}.13:7101"
      TAPEDECK_TLS_CA: /etc/tapedeck/ca.crt
      TAPEDECK_TLS_CERT: /etc/tapedeck/own.crt
      TAPEDECK_TLS_KEY: /etc/tapedeck/own.key

volumes: {n1: {}, n2: {}, n3: {}}

networks:
  default:
    ipam:
      config:
        # Other containers get addresses from the upper half, so none takes a stopped member's.
        - subnet: ${TAPEDECK_SUBNET:-172.30.71}.0/24
          ip_range: ${TAPEDECK_SUBNET:-172.30.71}.128/25
