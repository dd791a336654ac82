#!/bin/bash
# Runs inside the guest, in two boots; packages.sh starts it.
set -euo pipefail
# shellcheck source=tests/fixtures/check.sh
source tests/fixtures/check.sh
[[ -n ${GUEST_BOOT:-} ]] || fail "this installs on the machine that it runs on: use tests/guest/packages.sh"
trap '[[ $? == @(0|75) ]] || { journalctl --sync; journalctl -n 40 -u "corelane*"; }' EXIT

settings=/etc/corelane/corelane.env
hello='{"message":"Hello, World!"}'
get() { curl --silent --show-error --fail --max-time 90 http://192.0.2.2/json; }
show() { systemctl show -P "$1" corelane; }
steers() { [[ $(show StatusText) == *"steering cpu (auto"* ]]; }
runs_the_installed_program() { [[ /proc/$(show MainPID)/exe -ef /usr/bin/corelane-server ]]; }
is_alone() { [[ $(wc -l </sys/fs/cgroup/system.slice/corelane.service/cgroup.procs) == 1 ]]; }
tuning() {
    sysctl -a --pattern 'somaxconn|backlog|tcp_congestion'
    cat /sys/class/net/*/queues/*/[rx]ps_cpus 2>/dev/null || true
}
# virtio gives each queue a CPU by itself, and a server would steer before any tuning.
unpin_interrupts() {
    local irq
    awk '$NF ~ /^virtio[0-9]+-input/ { print $1 + 0 }' /proc/interrupts | while read -r irq; do
        echo 0-3 >"/proc/irq/$irq/smp_affinity_list"
    done
}
leftovers() { find /etc /usr /var/lib/corelane-* -path '*corelane*' ! -type d ! -name lock 2>/dev/null | sort | xargs; }

# upgrade_under_load COMMAND...: on kept connections and on new ones. wrk counts each failed request.
upgrade_under_load() {
    local old connection clients=()
    old=$(show MainPID)
    echo 'function delay() return 50 end' >/run/pace.lua
    for connection in keep-alive close; do
        wrk -t1 -c4 -d10m --timeout 90s -s /run/pace.lua -H "Connection: $connection" \
            http://192.0.2.2/json >"/run/wrk-$connection" &
        clients+=($!)
    done
    sleep 3
    exits 0 "$@"
    soon "the new program runs" 90 runs_the_installed_program
    soon "the old process ends" 90 is_alone
    sleep 3
    kill -INT "${clients[@]}"
    wait "${clients[@]}"
    has "it was an upgrade" "upgraded: process $(show MainPID)" "$(journalctl --sync && journalctl -o cat _PID="$old")"
    exits 0 grep -E '^ *[1-9][0-9]+ requests in' /run/wrk-keep-alive
    echo "$output"
    exits 0 grep -E '^ *[1-9][0-9]+ requests in' /run/wrk-close
    echo "$output"
    exits 1 grep -E 'Socket errors|Non-2xx' /run/wrk-*
}

prepare_image() {
    echo "# an image"
    mkdir /etc/corelane
    echo "with = ['reno']" >/etc/corelane/tune.toml
    exits 0 deploy/install.sh --root / --tune
    exits 2 getent passwd corelane
}

image() {
    echo "# the image's first boot"
    systemctl is-system-running --wait || true
    same "it serves" "$hello" "$(get)"
    exits 0 corelane tune check
    same "it is tuned as the file says" reno "$(sysctl -n net.ipv4.tcp_congestion_control)"
    soon "and steers" 30 steers
    exits 0 deploy/install.sh --uninstall
    rm -r /etc/corelane
    userdel corelane
    hash -r
    same "nothing is left" "" "$(leftovers)"
}

deb() {
    echo "# the .deb"
    unpin_interrupts
    exits 0 dpkg --install target/packages/*-1_*.deb
    same "installing tunes nothing" "$untuned" "$(tuning)"
    same "and starts nothing" inactive "$(show ActiveState)"
    exits 0 systemd-analyze verify --recursive-errors=no /usr/lib/systemd/system/corelane*
    same "verify has no warning" "" "$output"
    # Emulation can starve a client for longer than the default grace.
    echo CORELANE_DRAIN_GRACE=10s >>$settings
    systemctl enable --quiet --now corelane.service corelane-tune.service corelane-tune.timer
    same "it serves" "$hello" "$(get)"
    same "the units tune nothing by themselves" "$untuned" "$(tuning)"

    local pid
    pid=$(show MainPID)
    exits 1 steers
    exits 0 corelane tune apply
    soon "after an apply the running server steers" 30 steers
    same "without a restart" "$pid" "$(show MainPID)"

    upgrade_under_load dpkg --install target/packages/*-2_*.deb
    exits 0 corelane tune check
    exits 0 grep -x CORELANE_DRAIN_GRACE=10s $settings
    exits 0 dpkg --remove corelane
    exits 7 get
    same "removing it reverts the tuning" "$untuned" "$(tuning)"
    same "and leaves the settings" $settings "$(leftovers)"
    exits 0 dpkg --purge corelane
    same "a purge leaves nothing" "" "$(leftovers)"
}

# Debian's rpm knows of no other package, so it cannot check the dependencies.
rpm_package() {
    echo "# the .rpm"
    exits 0 rpm --install --nodeps target/packages/*-1.*.rpm
    same "installing tunes nothing" "$untuned" "$(tuning)"
    echo CORELANE_DRAIN_GRACE=10s >>$settings
    systemctl enable --quiet --now corelane.service
    exits 0 corelane tune apply
    upgrade_under_load rpm --upgrade --nodeps target/packages/*-2.*.rpm
    exits 0 corelane tune check
    exits 0 rpm --erase corelane
    exits 7 get
    same "removing it reverts the tuning" "$untuned" "$(tuning)"
    same "and leaves the edited settings" $settings.rpmsave "$(leftovers)"
    rm -r /etc/corelane
}

cloud_init() {
    echo "# the cloud-init sample"
    local package
    package=$(realpath target/packages/*-2_*.deb)
    sed -i "s|https://[^ ]*|file://$package|" target/packages/cloud-init.sh
    exits 0 sh target/packages/cloud-init.sh
    same "it serves" "$hello" "$(get)"
    exits 0 corelane tune check
    exits 0 systemctl is-active corelane-tune.timer
    soon "and steers" 30 steers
}

# limited UNIT-SETTING...: the start-up line of a server in such a cgroup, as a container has.
limited() {
    systemd-run --quiet --unit=limited --service-type=notify "${@/#/--property=}" /usr/bin/corelane-server
    systemctl show -P StatusText limited
    systemctl stop limited
}

cpu_limits() {
    echo "# CPU limits"
    has "a quota gives unpinned workers" "workers 2; CPUs unpinned" "$(limited CPUQuota=250%)"
    has "CPUs of its own give pinned ones" "workers 2; CPUs 2-3" "$(limited CPUQuota=200% AllowedCPUs=2-3)"
}

if ((GUEST_BOOT == 1)); then
    prepare_image
    exit 75
fi
image
untuned=$(tuning)
deb
rpm_package
cloud_init
cpu_limits
echo "All passed."
