# shellcheck shell=sh
# Gives Podman storage and networks of its own under the folder $1. It runs as the first process of new PID, network and
# mount namespaces, so it sees no container of the machine's, and all of it ends with this shell.
mkdir -p "$1/lib"
mount --bind "$1/lib" /var/lib
for folder in /run /dev/shm; do mount -t tmpfs none "$folder"; done
ip link set lo up

# The default limits are above what some machines allow.
cat >/run/containers.conf <<CONF
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
runtime = "runc"
[network]
network_backend = "netavark"
network_config_dir = "/run/networks"
CONF
mount --bind /run/containers.conf /usr/share/containers/containers.conf

# Podman's name server does not start without a system log.
python3 -c '
import socket
log = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
log.bind("/run/syslog")
while True:
    log.recv(4096)' &
until [ -S /run/syslog ]; do sleep 0.02; done
