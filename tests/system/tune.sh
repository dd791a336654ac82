#!/bin/bash
# packages: ethtool iproute2 curl jq shellcheck
# Tuning on the real kernel, with real ethtool, tc and ip. It runs in namespaces of its own, and
# takes only steps that a network namespace confines.
set -euo pipefail
# shellcheck source=tests/fixtures/check.sh
source tests/fixtures/check.sh

if [[ ${1:-} != inside ]]; then
    ((EUID == 0)) || fail "this needs root, to make namespaces"
    [[ $(</sys/devices/system/cpu/online) == 0-* ]] || fail "this needs CPUs 0 and 1"
    exits 0 shellcheck -x deploy/tune.sh tests/system/tune.sh tests/guest/{run.sh,image.sh,guest-job,tune*.sh}
    exits 0 cargo test --all-features --test tune -- --ignored shellcheck
    has "the generated scripts were checked" " 1 passed" "$output"
    exec unshare --net --mount "$0" inside
fi

[[ $(ip -o link show up) == '' ]] || fail "this is not a fresh network namespace"
mount -t sysfs sysfs /sys
# A journal and namespace names of its own, and a copy of the binary that any user can reach.
mount -t tmpfs -o mode=755 tmpfs /var/lib
mount -t tmpfs -o mode=755 tmpfs /run
install target/debug/corelane deploy/tune.sh /run/
corelane=/run/corelane
export CORELANE=$corelane

server=''
trap '[[ -z $server ]] || kill "$server"' EXIT
client() { nsenter --net=/run/netns/client "$@"; }
nobody() { setpriv --reuid=65534 --regid=65534 --clear-groups "$@"; }

ip netns add client
ip link set lo up
# lane NAME QUEUES: a veth whose other end is on the client's bridge.
lane() {
    ip link add "$1" numrxqueues "$2" numtxqueues "$2" type veth peer name "$1" netns client
    client ip link set "$1" master bridge up
    ip link set "$1" up
    soon "$1 is up" 10 grep -qx up "/sys/class/net/$1/operstate"
}
client ip link add bridge up type bridge
client ip address add 10.0.0.1/24 dev bridge
client ip address add 10.9.9.9/32 dev bridge
lane wide 4
lane narrow 1
ip address add 10.0.0.2/24 dev wide
ip address add 10.0.0.3/24 dev narrow
ip address add fd00::2/64 dev wide nodad
ip address add fd00::3/64 dev narrow nodad
ip route add default via 10.0.0.1 dev wide
ip route add default via fd00::1 dev wide

state() {
    grep -s . /sys/class/net/*/queues/*/{[rx]ps_cpus,rps_flow_cnt} \
        /sys/class/net/*/{napi_defer_hard_irqs,gro_flush_timeout} /proc/sys/net/core/somaxconn \
        /proc/sys/net/ipv4/{tcp_{max_syn_backlog,congestion_control,tw_reuse,fin_timeout},ip_local_port_range} \
        /proc/sys/net/ipv4/conf/*/arp_filter || true
    ethtool -k wide | grep generic-receive
    tc qdisc show | sed 's/ refcnt [0-9]*//'
    for family in -4 -6; do
        ip "$family" rule show
        ip "$family" route show table all | grep -v 'table local\|fe80' || true
    done
}
mask() { echo $((16#$(tr -d , <"/sys/class/net/$1"))); }
gateway_nic() { ip -j route get "$1" from "$2" | jq -r '.[0].dev'; }

echo "# Every confined step applies, holds and reverts"
ethtool -K wide gro on >/dev/null
tc qdisc replace dev wide root handle 7: mq
echo 3 >/sys/class/net/wide/queues/rx-0/rps_cpus
echo 1 >/sys/class/net/wide/queues/tx-3/xps_cpus
before=$(state)
options=(--nic 'wide,narrow' --cpus '1,0'
    --only 'channels,rings,coalesce,irq,rps,xps,backlog,defer-irqs,noqueue,gro,reno,ports,routes')
exits 0 nobody /run/tune.sh plan "${options[@]}"
exits 2 nobody /run/tune.sh apply "${options[@]}"
has "the wrapper asks for root" "sudo" "$output"
exits 2 nobody "$corelane" tune apply "${options[@]}"
exits 1 "$corelane" tune check "${options[@]}"
same "nothing has changed yet" "$before" "$(state)"
same "a reply would leave by the wrong NIC" wide "$(gateway_nic 10.9.9.9 10.0.0.3)"

exits 0 /run/tune.sh apply "${options[@]}"
has "it warns of the reset" "changing wide rx channels resets the link" "$output"
has "it reports what veth lacks" "skipped  rings: wide" "$output"
same "one queue for each CPU" "rx-0 rx-1 tx-0 tx-1" "$(cd /sys/class/net/wide/queues && echo *)"
same "XPS follows --cpus" "2 1" "$(mask wide/queues/tx-0/xps_cpus) $(mask wide/queues/tx-1/xps_cpus)"
same "RPS is off with enough queues" 0 "$(mask wide/queues/rx-0/rps_cpus)"
same "RPS is on with too few" 1 "$(mask narrow/queues/rx-0/rps_cpus)"
has "the qdisc is gone" "qdisc noqueue c01e: root" "$(tc qdisc show dev wide)"
same "the sysctls are set" "65535 reno" \
    "$(cat /proc/sys/net/{core/somaxconn,ipv4/tcp_congestion_control} | xargs)"
same "replies leave by their own NIC" "narrow narrow" \
    "$(gateway_nic 10.9.9.9 10.0.0.3) $(gateway_nic fd99::9 fd00::3)"
tuned=$(state)
exits 0 nobody "$corelane" tune check
exits 0 "$corelane" tune apply "${options[@]}"
has "a second run changes nothing" $'\n0 changed' "$output"

ethtool -L wide rx 3 tx 3
ip rule del from 10.0.0.3
exits 1 "$corelane" tune check
has "drift is listed" "rule from 10.0.0.3" "$output"
exits 0 "$corelane" tune reapply
same "reapply repairs it" "$tuned" "$(state)"
exits 0 "$corelane" tune revert
same "revert restores everything" "$before" "$(state)"
same "and leaves no journal" "" "$(ls /var/lib)"

echo "# A kill at any moment is survived"
for delay in 0.01 0.03 0.06 0.1 0.15 0.2 0.3; do
    timeout --signal=KILL "$delay" "$corelane" tune apply "${options[@]}" &>/dev/null || true
    # timeout has killed the whole group, but a command may still be in its system call.
    sleep 0.2
    exits 0 "$corelane" tune revert
    same "after a kill at $delay s" "$before" "$(state)"
done 2> >(grep -v Killed >&2)

echo "# doctor needs no root"
exits 0 nobody "$corelane" doctor --nic wide,narrow --cpus 0-1 --format json
has "it finds the shared subnet" '"routes"' "$(jq '[.findings[].id]' <<<"$output")"
exits 0 nobody "$corelane" doctor --nic wide --watch --interval 50ms --count 1
has "it watches every queue" "queue 3" "$output"

echo "# A connection that RPS sends to CPU n is served on CPU n"
# serve STEERING: leaves the server's first words in $output.
serve() {
    if [[ -n $server ]]; then
        kill "$server"
        wait "$server" || true
    fi
    # A port of its own each time: a ring may hold the last one for a moment.
    port=$((${port:-8000} + 1))
    CORELANE_LISTEN=10.0.0.3:$port CORELANE_CPUS=1,0 CORELANE_STEERING=$1 RUST_LOG=info \
        target/debug/examples/echo &>"/run/$port.log" &
    server=$!
    soon "the server has started" 20 grep -qi steering "/run/$port.log"
    soon "and answers" 20 ask 0
    output=$(<"/run/$port.log")
}
# ask CPU: a new connection, from a client on that CPU.
ask() {
    client taskset -c "$1" curl -fsS --noproxy '*' --max-time 10 "http://10.0.0.3:$port/inspect"
}
serving_cpus() { for _ in $(seq "$2"); do ask "$1"; done | jq .cpu | sort -u | xargs; }

exits 0 "$corelane" tune apply --nic wide,narrow --only routes
client ip neigh flush all
serve auto
has "without RPS, auto keeps the hash" "narrow is virtual" "$output"
same "so every worker gets connections" "0 1" "$(serving_cpus 0 40)"
serve cpu
exits 0 "$corelane" tune apply --nic narrow --cpus 0,1 --only rps
same "from CPU 0 to CPU 1" 1 "$(serving_cpus 0 20)"
exits 0 "$corelane" tune apply --nic narrow --cpus 1,0 --only rps
same "from CPU 1 to CPU 0" 0 "$(serving_cpus 1 20)"
serve auto
has "auto will not starve a worker" "no packet of narrow arrives on CPU 1" "$output"
echo 3 >/sys/class/net/narrow/queues/rx-0/rps_cpus
soon "the running server begins to steer" 20 grep "is now cpu (auto: packets of narrow" "/run/$port.log"
serve auto
has "auto steers once RPS covers the workers" "arrive on each of CPUs 1,0" "$output"
same "and each gets connections" "0 1" "$(serving_cpus 0 40)"
ask_locally() { taskset -c 0 curl -fsS --noproxy '*' --max-time 10 "http://10.0.0.3:$port/inspect"; }
same "also from one CPU of this host" "0 1" \
    "$(for _ in $(seq 40); do ask_locally; done | jq .cpu | sort -u | xargs)"
exits 0 "$corelane" tune apply --nic narrow --cpus 0,1 --only rps
soon "the running server stops steering" 20 grep "is now off (auto: no packet of narrow" "/run/$port.log"
same "and leaves no worker idle" "0 1" "$(serving_cpus 0 40)"
exits 0 "$corelane" tune revert
same "revert restores everything" "$before" "$(state)"

echo "# revert follows a NIC that was renamed, and passes over one that is gone"
exits 0 "$corelane" tune apply "${options[@]}"
ip link set wide down
ip link set wide name renamed up
ip link del narrow
exits 0 "$corelane" tune revert
same "the queues are back" "3 1" \
    "$(mask renamed/queues/rx-0/rps_cpus) $(mask renamed/queues/tx-3/xps_cpus)"
same "no rule is left" "" "$(ip rule show | grep 10.0.0 || true)"

echo "# The stand-alone script does what apply does"
lane narrow 1
ip address add 10.0.0.3/24 dev narrow
options[1]=renamed,narrow
"$corelane" tune plan --format shell "${options[@]}" >/run/script.sh
exits 1 "$corelane" tune check "${options[@]}"
exits 0 sh /run/script.sh
exits 0 sh /run/script.sh
exits 0 "$corelane" tune check "${options[@]}"
echo "All passed."
