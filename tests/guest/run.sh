#!/bin/bash
# Runs a script as root in a throw-away guest: Debian 12, systemd as PID 1, Linux 6.1, four CPUs
# and a virtio NIC with four queues. The guest is emulated, so it says nothing about speed.
#
#     tests/guest/run.sh [--peer SCRIPT] [--timeout SECONDS] JOB [FILE...]
#
# JOB     runs in /job once the guest has booted. Its output appears here as it is written, and its
#         exit status becomes this command's; 124 is a timeout, and 125 a guest that gave no status.
#         If it exits with 75, the guest reboots with its disks kept and runs it again.
#         $GUEST_BOOT counts the boots from 1.
# FILE    a file or folder to carry in, at the same relative path under /job. So from the top of the
#         checkout, `deploy target/debug/corelane` gives the job the paths that it would have there.
#         Programs lose their debug information, and must run on glibc 2.36.
# --peer  runs outside the guest while it is up, as 192.0.2.1 on the other end of its NIC. The guest
#         is 192.0.2.2. The two share a network namespace of their own and can reach nothing else.
#         The peer's status is ignored: it makes traffic, and the job judges.
# --timeout  for all boots together (default 900).
#
# The guest has curl, gtlsclient, jq, wrk, rpm, ethtool, iproute2, procps and iptables, and irqbalance and
# auditd, both disabled; image.sh builds and caches it. Needs root, and the Debian packages qemu-system-x86,
# mmdebstrap, e2fsprogs, iproute2, binutils and systemd.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")

fail() {
    echo "guest: $*" >&2
    exit 125
}

((EUID == 0)) || fail "this needs root, for the image and a network namespace"
for tool in qemu-system-x86_64 mmdebstrap mke2fs ip strip systemctl; do
    command -v "$tool" >/dev/null || fail "$tool is missing; the top of $0 lists the packages"
done

if [[ -z ${GUEST_IMAGE:-} ]]; then
    GUEST_IMAGE=$("$here/image.sh") || fail "the image could not be built"
    export GUEST_IMAGE GUEST_OUTSIDE
    GUEST_OUTSIDE=$(readlink /proc/self/ns/net)
    exec unshare --net "$0" "$@"
fi
[[ $(readlink /proc/self/ns/net) != "${GUEST_OUTSIDE:?GUEST_IMAGE is set by this script alone}" ]]

peer='' timeout=900
while [[ ${1:-} == --* ]]; do
    case $1 in
    --peer) peer=${2:?--peer needs a script} ;;
    --timeout) timeout=${2:?--timeout needs seconds} ;;
    *) fail "unknown option $1" ;;
    esac
    shift 2
done
(($#)) || fail "usage: $0 [--peer SCRIPT] [--timeout SECONDS] JOB [FILE...]"

work=$(mktemp -d)
children=()
# shellcheck disable=SC2317  # the trap calls it
clean_up() {
    kill -- "${children[@]}" 2>/dev/null || true
    rm -rf "$work"
}
trap clean_up EXIT

mkdir "$work/job"
install -m 755 "$1" "$work/job/.job" || fail "cannot read the job $1"
shift
if (($#)); then
    cp -RL --preserve=mode --parents -- "$@" "$work/job" || fail "cannot carry the files in"
fi
find "$work/job" -type f -executable -size +1M -exec strip --strip-debug {} + 2>/dev/null || true
mke2fs -q -t ext4 -d "$work/job" "$work/job.img" "$(($(du -sm "$work/job" | cut -f1) * 2 + 256))M" >/dev/null

ip link set lo up
ip tuntap add tap0 mode tap multi_queue
ip address add 192.0.2.1/24 dev tap0
ip link set tap0 up

touch "$work"/{console,output,status}
timeout --foreground "$timeout" qemu-system-x86_64 \
    -accel tcg,thread=multi -machine q35 -cpu max -smp 4 -m 1024 -nodefaults -display none \
    -serial "file:$work/console" -serial "file:$work/output" -serial "file:$work/status" \
    -kernel "$GUEST_IMAGE/vmlinuz" -initrd "$GUEST_IMAGE/initrd.img" \
    -append "root=/dev/vda rw console=ttyS0 no_timer_check quiet systemd.default_timeout_start_sec=600" \
    -drive "file=$GUEST_IMAGE/root.img,format=raw,if=virtio,snapshot=on" \
    -drive "file=$work/job.img,format=raw,if=virtio" \
    -netdev tap,id=n0,ifname=tap0,script=no,downscript=no,queues=4,vhost=off \
    -device virtio-net-pci,netdev=n0,mq=on,vectors=10 </dev/null &
qemu=$!
children+=("$qemu")
if [[ -n $peer ]]; then
    # In a process group of its own, so that what it starts ends with it.
    setsid "$peer" </dev/null &
    children+=("-$!")
fi

tail -n +1 -f --pid="$qemu" "$work/output" &
ended=0
wait "$qemu" || ended=$?
wait "$!"

# qemu exits with 0 whatever happened inside.
status=$(tr -cd 0-9 <"$work/status")
[[ -z $status ]] || exit "$status"
tail -n 40 "$work/console" >&2
if ((ended == 124)); then
    echo "guest: the job did not end within $timeout seconds" >&2
    exit 124
fi
fail "the job reported no status; the end of the console is above"
