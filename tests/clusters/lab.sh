# Three hosts, a to c, as network namespaces with an sshd each. Source it from a script run as root.
#
# The script starts again in namespaces of its own, so it reaches no other network, and all that it
# starts ends with it. Like many real hosts, each has a bridge on 172.17.0.1 and a name that it
# resolves to 127.0.1.1.

set -euo pipefail
if [ -z "${IN_LAB:-}" ]; then
  IN_LAB=1 exec unshare --net --mount --uts --pid --fork --kill-child --mount-proc "$0" "$@"
fi
cd "$(dirname "$0")/../.."
checkout=$PWD tools=${RABEN_TEST_TOOLS:-$HOME/.cache/raben-ci}
PATH=$PATH:/usr/sbin

mount -t tmpfs -o mode=755 tmpfs /run
lab=/run/lab
mkdir -p $lab /run/sshd
built=${CARGO_TARGET_DIR:-target}/${PROFILE:-debug}
cp "$built/raben" "$built/examples/survey" $lab
raben=$lab/raben survey=$lab/survey
cd $lab

ip link set lo up
ip link add switch type bridge
ip link set switch up
ssh-keygen -q -t ed25519 -N '' -f key
cat > sshd_config <<END
HostKey $lab/key
AuthorizedKeysFile $lab/key.pub
PidFile none
StrictModes no
UsePAM no
PermitRootLogin prohibit-password
SetEnv HOME=$lab
END
cat > ssh_config <<END
IdentityFile $lab/key
StrictHostKeyChecking no
UserKnownHostsFile /dev/null
LogLevel ERROR
END
mount --bind ssh_config /etc/ssh/ssh_config

declare -A sshd
number=0
for host in a b c; do
  number=$((number + 1))
  ip netns add $host
  ip link add to-$host type veth peer name eth0 netns $host
  ip link set to-$host master switch up
  ip -n $host -batch - <<END
link set lo up
link add bridge0 type bridge
address add 172.17.0.1/16 dev bridge0
link set bridge0 up
address add 10.9.0.$number/24 dev eth0
link set eth0 up
END
  printf '127.0.0.1 localhost\n10.9.0.1 a\n10.9.0.2 b\n10.9.0.3 c\n' | sed "s/10.9.0.$number/127.0.1.1/" > hosts-$host
  ip netns exec $host unshare --uts sh -c \
    "hostname $host; mount --bind $lab/hosts-$host /etc/hosts; exec /usr/sbin/sshd -D -f $lab/sshd_config" &
  sshd[$host]=$!
  disown
done

# Runs a command on a host, in this directory.
on() { nsenter --target "${sshd[$1]}" --net --uts --mount --wd=. -- "${@:2}"; }

# Has a host's interface say that it is a real one of so many Mbit/s.
claim_speed() {
  local device=/sys/class/net/eth0/device/net/eth0
  on "$1" sh -c "mount -t tmpfs tmpfs /sys/class/net; mkdir -p $device; echo $2 > $device/speed"
}

# Repeats a command until it succeeds, for up to a minute.
await() {
  for _ in $(seq 600); do "$@" >/dev/null 2>&1 && return; sleep 0.1; done
  echo "waited in vain for: $*" >&2
  return 1
}

for host in a b c; do await on c ssh $host true; done
