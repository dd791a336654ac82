#!/bin/bash
# packages: iproute2 ethtool wrk util-linux curl
# The kernel's own counter shows that busy polling happens, over a veth pair between two network
# namespaces. Loopback has no NAPI; a veth has, with GRO at the receiver and no TSO at the sender.
if [[ ${1:-} != inside ]]; then
    exec unshare --net "$0" inside
fi
source tests/common/servers.sh

unshare --net sleep 300 &
client=$!
trap 'stop; kill "$client"; rm -rf "$work"' EXIT
until [[ $(readlink "/proc/$client/ns/net") != "$(readlink /proc/$$/ns/net)" ]]; do sleep 0.05; done
in_client() { nsenter --net --target "$client" "$@"; }

ip link add server type veth peer name client netns "$client"
ip address add 192.0.2.1/24 dev server
ip link set server up
ethtool -K server gro on
in_client ip address add 192.0.2.2/24 dev client
in_client ip link set client up
in_client ethtool -K client tso off >/dev/null
# Packets wait for a poll instead of raising a softirq at once, so the count does not depend on
# the server and the client happening to run at the same moment.
unshare --mount sh -c 'mount -t sysfs sysfs /sys && cd /sys/class/net/server &&
    echo 2 >napi_defer_hard_irqs && echo 2000000 >gro_flush_timeout'

counter() {
    awk '/^TcpExt/ { if (!at) { for (i = 1; i <= NF; i++) if ($i == "BusyPollRxPackets") at = i }
        else print $at }' /proc/net/netstat
}

# polled EXAMPLE VARIABLE=VALUE... sets $packets to what was busy-polled under a second of load.
polled() {
    start "$@" CORELANE_LISTEN=192.0.2.1:0
    packets=$(counter)
    in_client wrk -t1 -c8 -d1s "http://192.0.2.1:$port/json" >/dev/null
    packets=$(($(counter) - packets))
}

for backend in epoll io_uring; do
    if (($(cat /proc/sys/net/core/busy_poll 2>/dev/null || echo 0) == 0)); then
        polled json_server CORELANE_BACKEND=$backend
        ((packets == 0)) || fail "$backend polled $packets packets without being asked"
    fi
    for example in json_server async_service; do
        polled $example CORELANE_BACKEND=$backend CORELANE_BUSY_POLL=200us \
            CORELANE_BUSY_POLL_BUDGET=64 CORELANE_BUSY_POLL_PREFER=on
        expect "the start-up line" "busy polling 200us" "$(cat "$work/log")"
        ((packets > 0)) || fail "$example on $backend polled no packet"
        echo "ok: $example on $backend busy-polled $packets packets"
    done
done

# A timer that had to wait for the end of a poll could never be sooner than that.
unshare --mount sh -c 'mount -t sysfs sysfs /sys && echo 0 >/sys/class/net/server/gro_flush_timeout'
for backend in epoll io_uring; do
    start async_service CORELANE_LISTEN=192.0.2.1:0 CORELANE_BACKEND=$backend CORELANE_BUSY_POLL=10ms
    sooner=$(in_client curl --silent --fail --write-out '\n%{time_total}\n' "http://192.0.2.1:$port/sleep/1?[1-50]" |
        awk '/^0\.00/ { count++ } END { print count + 0 }')
    ((sooner > 0)) || fail "on $backend, every timer of 1 ms waited for a poll of 10 ms"
    echo "ok: on $backend, $sooner of 50 timers ended during the poll"
done
