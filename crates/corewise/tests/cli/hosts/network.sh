# shellcheck shell=sh
# Builds a network of hosts. It runs as the first process of new PID, network, mount and UTS namespaces, so nothing here
# touches the machine, and all of it ends with this shell. The controller's host, hub, has the bridge and is 10.9.0.1.
dir=$1 binaries=$2 hosts=1
cd /
mount -t tmpfs -o mode=755 none /run
hostname hub

replace() {
    cat >"/run/$1" && mount --bind "/run/$1" "/etc/$1"
}
# ssh takes its folder from here and not from HOME.
accounts=$(echo "root:*:0:0::$dir/home:/bin/bash" && grep -v ^root: /etc/passwd)
echo "$accounts" | replace passwd
echo 'root:*:::::::' | replace shadow
printf '127.0.0.1 localhost\n10.9.0.1 hub\n' | replace hosts

ip link set lo up
ip link add bridge up type bridge
ip address add 10.9.0.1/24 dev bridge

# Usage: host NAME. The first is 10.9.0.2.
host() {
    hosts=$((hosts + 1))
    echo "10.9.0.$hosts $1" >>/etc/hosts
    mkdir -p "$dir/hosts/$1/home" "$dir/hosts/$1/tmp"
    ip netns add "$1"
    ip link add name "$1" master bridge up type veth peer eth0 netns "$1"
    printf 'link set lo up\nlink set eth0 up\naddress add 10.9.0.%s/24 dev eth0\n' "$hosts" | ip -n "$1" -batch -
}

# Usage: on HOST COMMAND... A host has a dir of its own, and lacks the binary if $lacking names it.
on() {
    hide=true
    case " ${lacking-} " in *" $1 "*) hide="mount -t tmpfs none '$binaries'" ;; esac
    ip netns exec "$1" unshare --uts --mount-proc sh -ec \
        "hostname $1; mount --bind '$dir/hosts/$1' '$dir'; $hide; shift; exec \"\$@\"" sh "$@" >&2
}

await() {
    tries=0
    until "$@" >/dev/null 2>&1; do
        [ $((tries += 1)) -lt 1500 ] || { echo "gave up waiting for: $*" >&2 && exit 1; }
        sleep 0.02
    done
}

listens() {
    ip netns exec "$1" ss -Hltn "sport = $2" | grep -q .
}

# Usage: ssh_hosts NAME... Each has sshd, and a key that the controller knows.
ssh_hosts() {
    mkdir -p /run/sshd "$dir/home/.ssh"
    ssh-keygen -q -t ed25519 -N '' -f "$dir/home/.ssh/id_ed25519"
    cp "$dir/home/.ssh/id_ed25519.pub" /run/authorized_keys
    # The first takes a tenth of the time of the default. corewise must overrule the others.
    printf 'KexAlgorithms curve25519-sha256\nCiphers aes128-gcm@openssh.com\nRequestTTY force\nRemoteCommand top\n' \
        >"$dir/home/.ssh/config"
    for name; do
        host "$name"
        ssh-keygen -q -t ed25519 -N '' -f "/run/$name.key"
        echo "$name $(cat "/run/$name.key.pub")" >>"$dir/home/.ssh/known_hosts"
        on "$name" /usr/sbin/sshd -D -E "/run/$name.log" -f /dev/null -h "/run/$name.key" -o PidFile=none \
            -o AuthorizedKeysFile=/run/authorized_keys \
            -o "SetEnv=ON=$name TEST_DIR=$dir/ TMPDIR=$dir/tmp XDG_CACHE_HOME=$dir/cache" &
    done
    for name; do await listens "$name" 22; done
}

# Usage: slurm_nodes NAME... Each has slurmd, with all of this machine's CPUs.
slurm_nodes() {
    mkdir -p /run/munge /run/slurm/state
    head -c 128 /dev/urandom | install -m 600 /dev/stdin /run/munge/key
    munged --foreground --force --key-file /run/munge/key --seed-file /run/munge/seed >/run/munge/log 2>&1 &
    export SLURM_CONF=/run/slurm/slurm.conf
    cat >"$SLURM_CONF" <<CONFIG
ClusterName=test
SlurmctldHost=hub
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/%n
SlurmdPidFile=/run/slurm/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
PartitionName=all Nodes=ALL Default=YES
CONFIG
    # It would look for the cgroups, which the hosts cannot see and nothing here uses.
    echo CgroupPlugin=cgroup/v1 >/run/slurm/cgroup.conf
    for name; do
        host "$name"
        mkdir "/run/slurm/$name"
        echo "NodeName=$name $(slurmd -C | sed -n 's/.*\(CPUs=.*\) RealMemory.*/\1/p')" >>"$SLURM_CONF"
    done
    await munge --no-input
    slurmctld -D >"$dir/slurmctld.log" 2>&1 &
    await sh -c 'ss -Hltn "sport = 6817" | grep -q .'
    for name; do on "$name" slurmd -D 2>"$dir/$name.log" & done
    await sh -c "[ \$(sinfo --noheader --Node --states idle --responding | wc -l) = $# ]"
}

# Usage: logging_nginx HOST. It answers on port 80, and writes each request's source to the file access.log.
logging_nginx() {
    cat >/run/nginx.conf <<CONFIG
daemon off; master_process off; pid /run/nginx.pid; events {}
http {
    log_format source \$remote_addr; access_log $dir/access.log source;
    client_body_temp_path /run/a; proxy_temp_path /run/b; fastcgi_temp_path /run/c;
    uwsgi_temp_path /run/d; scgi_temp_path /run/e;
    server { listen 80; return 200 ok; }
}
CONFIG
    ip netns exec "$1" nginx -e stderr -c /run/nginx.conf >&2 &
    await listens "$1" 80
}
