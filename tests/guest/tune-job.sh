#!/bin/bash
# Runs inside the guest, in two boots; tune.sh starts it.
set -euo pipefail
# shellcheck source=tests/fixtures/check.sh
source tests/fixtures/check.sh
[[ -n ${GUEST_BOOT:-} ]] || fail "this tunes the machine that it runs on: use tests/guest/tune.sh"

journal=/var/lib/corelane-tune/journal.json
nic() { basename /sys/bus/virtio/drivers/virtio_net/virtio*/net/*; }
nic_is_up() { grep -qx up "/sys/class/net/$(nic)/operstate"; }
irqs() { awk -v kind="$1" '$NF ~ "^virtio[0-9]+-" kind { print $1 + 0 }' /proc/interrupts; }
affinities() { for irq in $(irqs "$1"); do cat "/proc/irq/$irq/smp_affinity_list"; done | xargs; }
pin_all() { for irq in $(irqs input); do echo "$1" >"/proc/irq/$irq/smp_affinity_list"; done; }
irqbalance_arguments() { tr '\0' ' ' <"/proc/$(systemctl show -P MainPID irqbalance)/cmdline"; }
nobody() { setpriv --reuid=65534 --regid=65534 --clear-groups "$@"; }

state() {
    affinities '(in|out)put'
    grep . "/sys/class/net/$(nic)"/{queues/*/{[rx]ps_cpus,rps_flow_cnt},napi_defer_hard_irqs,gro_flush_timeout}
    sysctl -a --pattern 'somaxconn|backlog|busy_poll|default_qdisc|sock_flow|tcp_congestion|port_range|tw_reuse|fin_timeout|neigh.default.gc|swappiness|dirty_(ratio|bytes)'
    ethtool -k "$(nic)" | grep generic-receive
    tc qdisc show dev "$(nic)"
    auditctl -l
    grep -o '^ip[a-z_]*' /proc/modules | sort
}

# serve STEERING: starts the server in a sandbox, and leaves its first words in $output.
serve() {
    systemctl stop echo.service 2>/dev/null || true
    : >/run/echo.log
    systemd-run --quiet --collect --unit=echo -E CORELANE_LISTEN=0.0.0.0:8080 -E RUST_LOG=info \
        -E CORELANE_STEERING="$1" -p DynamicUser=yes -p ProtectProc=invisible -p ProtectKernelTunables=yes \
        -p ProtectControlGroups=yes -p PrivateDevices=yes -p SystemCallFilter=@system-service \
        -p StandardOutput=append:/run/echo.log /usr/local/bin/corelane-echo
    soon "the server answers" 60 curl --fail http://127.0.0.1:8080/inspect
    output=$(</run/echo.log)
    echo "$output"
}

# Lines written to descriptor 4 go to the peer, and its answers come back on 5.
meet_peer() {
    mkfifo /run/ask /run/answer
    exec 4<>/run/ask 5<>/run/answer
    systemd-run --quiet systemd-socket-activate --listen 9000 --accept --inetd \
        sh -c 'cat /run/ask & cat >/run/answer'
}

# serving_cpus COUNT: the CPUs that serve so many new connections from the peer.
serving_cpus() {
    local reply
    for _ in $(seq "$1"); do
        echo >&4
        read -r -t 120 reply <&5 || fail "the peer does not answer"
        echo "$reply"
    done | jq .cpu | sort -u | xargs
}

first_boot() {
    install target/debug/corelane /usr/local/bin/
    install -m 644 deploy/corelane-tune.{service,timer} /etc/systemd/system/
    install -m 644 deploy/90-corelane-tune.rules /etc/udev/rules.d/
    exits 0 systemd-analyze verify --recursive-errors=no corelane-tune.{service,timer}

    echo "# apply, check, disturb, check, revert"
    ethtool -L "$(nic)" combined 2
    pin_all 0-3
    sysctl -q vm.dirty_bytes=100000000
    modprobe iptable_filter
    local before all=(--profile benchmark --with 'rfs,audit,netfilter')
    before=$(state)
    exits 0 nobody corelane tune plan
    exits 1 nobody corelane tune check
    exits 0 deploy/tune.sh apply "${all[@]}"
    echo "$output"
    has "what virtio lacks is skipped" "skipped  coalesce" "$output"
    same "each queue has its CPU" "0 0 1 1 2 2 3 3" "$(affinities '(in|out)put')"
    same "noqueue is under mq" 4 "$(tc qdisc show dev "$(nic)" | grep -c 'noqueue 0: parent c01e:')"
    same "the audit rule is in" "-a never,task" "$(auditctl -l)"
    exits 1 grep iptable_filter /proc/modules
    exits 0 corelane tune check
    pin_all 1
    exits 1 corelane tune check
    has "drift is listed" "rx-3 interrupt: CPU 1 -> CPU 3" "$output"
    exits 0 nobody corelane doctor
    has "doctor shows the broken lane" "it shares its CPU with rx-0" "$output"
    exits 0 corelane tune revert
    same "revert restores everything" "$before" "$(state)"

    iptables-legacy -A INPUT -p tcp --dport 7 -j DROP
    exits 0 corelane tune apply --only netfilter
    exits 0 iptables-legacy -C INPUT -p tcp --dport 7 -j DROP
    corelane tune revert

    echo "# irqbalance, and automatic steering"
    systemctl enable --now irqbalance
    install target/debug/examples/echo /usr/local/bin/corelane-echo
    meet_peer
    serve auto
    has "an untuned host keeps the hash" "steering off (auto" "$output"
    exits 0 corelane tune apply
    has "irqbalance is kept off" "--banirq=$(irqs input | tail -n 1)" "$(irqbalance_arguments)"
    soon "the running server begins to steer" 30 grep "is now cpu .* on each of CPUs 0-3" /run/echo.log
    same "every worker gets connections" "0 1 2 3" "$(serving_cpus 60)"
    # irqbalance acts every ten seconds, and would spread these at once.
    pin_all 2
    sleep 25
    same "irqbalance leaves them alone" "2 2 2 2" "$(affinities input)"
    soon "the running server stops steering" 30 grep "is now off .* CPUs 0-1,3" /run/echo.log
    same "so no worker goes idle" "0 1 2 3" "$(serving_cpus 60)"
    serve cpu
    # On x86 an interrupt moves only after it has fired once more.
    serving_cpus 50 >/dev/null
    same "steered connections follow the interrupts" 2 "$(serving_cpus 20)"
    while serving_cpus 3; do sleep 1; done >/dev/null &
    exits 0 nobody corelane doctor --watch --count 5 --interval 2s --format json
    kill $!
    same "doctor counts packets per queue" true \
        "$(jq --slurp '[.[].nics[0].queues[].rx_packets] | add > 0' <<<"$output")"
    systemctl stop echo.service

    echo "# the timer and the udev rule"
    udevadm control --reload
    systemctl enable corelane-tune.service
    systemctl start corelane-tune.timer
    soon "the timer repairs drift" 120 corelane tune check
    has "and logs what it changed" "rx-0 interrupt: CPU 2 -> CPU 0" "$(journalctl --sync && journalctl -u corelane-tune)"
    # Only the rule's restart of the timer can now make it fire.
    mkdir /run/systemd/system/corelane-tune.timer.d
    printf '[Timer]\nOnCalendar=\nOnActiveSec=5s\nOnActiveSec=20s\n' \
        >/run/systemd/system/corelane-tune.timer.d/test.conf
    systemctl daemon-reload
    exits 0 corelane tune apply --cpus 3,2,1,0 --with reno
    sleep 20
    rmmod virtio_net
    modprobe virtio_net
    soon "a NIC that is attached comes up" 90 nic_is_up
    soon "and is tuned" 90 corelane tune check
    same "as it was before" "3 2 1 0" "$(affinities input)"
    exit 75
}

second_boot() {
    echo "# after a reboot"
    systemctl is-system-running --wait || true
    exits 0 corelane tune check
    same "the saved options hold" "3 2 1 0 reno" \
        "$(affinities input) $(sysctl -n net.ipv4.tcp_congestion_control)"
    has "irqbalance is kept off again" --banirq "$(irqbalance_arguments)"

    exits 0 corelane tune revert
    same "irqbalance is as it was" "/usr/sbin/irqbalance --foreground " "$(irqbalance_arguments)"
    systemctl start corelane-tune.service
    same "revert stays reverted" cubic "$(sysctl -n net.ipv4.tcp_congestion_control)"
    exits 1 test -e "$journal"

    echo "# the stand-alone script"
    local options=(--profile benchmark --cpus '1,0,3,2' --with 'audit,netfilter')
    modprobe iptable_filter
    corelane tune plan --format shell "${options[@]}" >/run/tune.sh
    exits 0 sh /run/tune.sh
    exits 0 sh /run/tune.sh
    exits 0 corelane tune check "${options[@]}"
    echo "All passed."
}

if ((GUEST_BOOT == 1)); then first_boot; else second_boot; fi
