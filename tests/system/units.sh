#!/bin/bash
# packages: systemd procps prometheus shellcheck curl iproute2 util-linux
# What can be judged of a deployment without booting systemd: the installer on a folder, the units,
# the metrics, the alert rules and a server that is PID 1. tests/guest/service.sh boots it.
set -euo pipefail
# shellcheck source=tests/fixtures/check.sh
source tests/fixtures/check.sh

if [[ ${1:-} != inside ]]; then
    ((EUID == 0)) || fail "this needs root, to make namespaces"
    exits 0 shellcheck -x deploy/{install.sh,corelane-reload} tests/system/{units,balancers}.sh tests/guest/{service,suite}*.sh
    # When this shell ends as PID 1, all that it has started ends too.
    exec unshare --net --mount-proc --pid --fork --kill-child "$0" inside
fi
(($$ == 1)) || fail "this is not a PID namespace of its own"
ip link set lo up
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root="$work/a root"
units=$root/etc/systemd/system
echo=target/debug/examples/echo

echo "# the installer"
cp -r deploy "$work"
installer=("$work/deploy/install.sh" --root "$root")
files() { (cd "$root" && find . -type f -exec sha256sum {} + | sort -k2); }
exits 1 "${installer[@]}" --frobnicate
exits 1 "${installer[@]}" Cargo.toml
has "it names a program that cannot run" "Cargo.toml is not an executable file" "$output"
exits 1 "${installer[@]}"
has "it says how to get the default program" "install Rust" "$output"
exits 0 "${installer[@]}" $echo
links() { find "$units" -type l -printf '%P\n' | sort | xargs; }
same "it tunes nothing unasked" "" "$(find "$root" -name '*tune*')"
same "the image will serve" multi-user.target.wants/corelane.service "$(links)"
first=$(files)
exits 0 "${installer[@]}"
same "a second run changes nothing, and keeps the program" "$first" "$(files)"

echo CORELANE_WORKERS=3 >>"$root/etc/corelane/corelane.env"
echo '# a later release' | tee -a "$work"/deploy/corelane.{env,service} >/dev/null
exits 0 env CORELANE=target/debug/corelane "${installer[@]}" --socket --tune
same "an edited file is kept" CORELANE_WORKERS=3 "$(tail -n 1 "$root/etc/corelane/corelane.env")"
exits 0 cmp "$work/deploy/corelane.env" "$root/etc/corelane/corelane.env.new"
exits 0 cmp "$work/deploy/corelane.service" "$units/corelane.service"
linked=$(links)
exits 0 systemctl --root "$root" reenable corelane{.service,.socket,-tune.service}
same "the links are those of systemctl" "$linked" "$(links)"
at_boot=$root/var/lib/corelane-tune/apply-at-boot
exits 0 test -e "$at_boot"

rm "$at_boot"
exits 0 "${installer[@]}"
has "without a new command, the old one stays" "kept /usr/local/bin/corelane" "$output"
exits 1 env CORELANE=nothing "${installer[@]}"
install -D /bin/true "$work/target/release/corelane"
exits 0 "${installer[@]}"
exits 0 cmp /bin/true "$root/usr/local/bin/corelane"
exits 1 test -e "$at_boot"
exits 0 "${installer[@]}" --tune

echo "# the units"
mount --bind "$root/usr/local/bin" /usr/local/bin
mkdir "$work/units"
cp "$units"/corelane* "$work/units"
exits 0 systemd-analyze verify --recursive-errors=no "$work"/units/corelane*
same "verify has no warning" "" "$output"
exits 0 systemd-analyze security --offline=yes --threshold=20 "$work/units/corelane.service"
tail -n 1 <<<"$output"
exits 0 "${installer[@]}" --no-seccomp
cp -r "$units/corelane.service.d" "$work/units"
exits 0 systemd-analyze verify --recursive-errors=no "$work/units/corelane.service"
same "nor with the drop-in" "" "$output"
systemd-analyze security --offline=yes "$work/units/corelane.service" | tail -n 1
umount /usr/local/bin

exits 0 "${installer[@]}" --uninstall
same "only the edited file outlasts an uninstall" ./etc/corelane/corelane.env "$(files | cut -c67-)"
same "and no link" "" "$(links)"
exits 0 "${installer[@]}" --uninstall

echo "# a server that is PID 1"
get() { curl --silent --fail --noproxy '*' --max-time 20 "http://127.0.0.1:$1"; }
CORELANE_ADMIN=127.0.0.1:9090 CORELANE_LATENCY_HISTOGRAM=on CORELANE_ACCESS_LOG=/dev/null RUST_LOG=info \
    unshare --pid --fork $echo 2>"$work/log" &
outer=$!
soon "it starts" 20 get 9090/ready
has "as PID 1" '"pid":1' "$(get 8080/inspect)"
server=$(pgrep --parent $outer)
kill -USR2 "$server"
soon "it refuses to upgrade" 20 grep "upgrade failed: this is PID 1" "$work/log"
has "and serves on" '"pid":1' "$(get 8080/inspect)"

get 9090/metrics >"$work/metrics"
has "the page has the histogram" corelane_request_duration_seconds_count "$(<"$work/metrics")"
exits 0 promtool check metrics <"$work/metrics"
same "promtool has no remark" "" "$output"

kill -TERM "$server"
wait $outer || fail "SIGTERM did not end it in good order"

echo "# the alert rules"
exits 0 promtool check rules --lint-fatal deploy/alerts.yaml
exits 0 promtool test rules tests/fixtures/alerts-test.yaml
# The rules' test makes its series up, so the names are checked against the source.
while read -r metric; do
    grep -q "^# TYPE $metric " "$work/metrics" ||
        grep -q "\"${metric#corelane_}\"" src/{host/doctor,metrics}/prometheus.rs || fail "nothing writes $metric"
done < <(grep -o 'corelane_[a-z_]*' deploy/alerts.yaml)
target/debug/corelane doctor --format prometheus >"$work/host"
exits 0 promtool check metrics <"$work/host"
echo "All passed."
