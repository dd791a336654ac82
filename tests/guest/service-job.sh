#!/bin/bash
# Runs inside the guest; service.sh starts it.
set -euo pipefail
# shellcheck source=tests/fixtures/check.sh
source tests/fixtures/check.sh
# shellcheck source=tests/fixtures/ngtcp2.sh
source tests/fixtures/ngtcp2.sh
[[ -n ${GUEST_BOOT:-} ]] || fail "this installs on the machine that it runs on: use tests/guest/service.sh"
trap '[[ $? == @(0|75) ]] || { journalctl --sync; journalctl -n 40 -u corelane; }' EXIT

echo=target/debug/examples/echo
released=target/released-server
server=/usr/local/bin/corelane-server
settings=/etc/corelane/corelane.env
get() { curl --silent --show-error --fail --max-time 90 "$@"; }
show() { systemctl show -P "$1" corelane; }
journal() { journalctl --sync && journalctl -o cat -u corelane; }
status_field() { awk -v name="$1:" '$1 == name { print $2 }' "/proc/$(show MainPID)/status"; }
has_replaced() { [[ $(show MainPID) != @(0|"$1") && $(show ActiveState) == active ]]; }
is_alone() { [[ $(wc -l </sys/fs/cgroup/system.slice/corelane.service/cgroup.procs) == 1 ]]; }
stores() { [[ $(show NFileDescriptorStore) == "$1" ]]; }
says() { [[ $(show StatusText) == *"$1"* ]]; }
is_in_state() { [[ $(show SubState) == "$1" ]]; }
has_had_two() { journalctl --sync && [[ $(journalctl -o cat _PID="$1" | grep -c "SIGTERM leaves this process") == 2 ]]; }
not_ready() { [[ $(curl --silent http://127.0.0.1:9090/ready) == stopping ]]; }

# set_unit SETTING...
set_unit() {
    mkdir -p /run/systemd/system/corelane.service.d
    printf '%s\n' '[Service]' "$@" >/run/systemd/system/corelane.service.d/test.conf
    systemctl daemon-reload
}

# post CONNECTION: POSTs until told to stop. Unlike curl, it never retries.
post() {
    local line open='' count=0
    until [[ -e /run/stop ]]; do
        [[ -n $open ]] || exec 3<>/dev/tcp/127.0.0.1/80 || return
        open=yes
        printf 'POST /echo HTTP/1.1\r\nHost: guest\r\nConnection: %s\r\nContent-Length: 3\r\n\r\nhi\n' "$1" >&3 || return
        read -r -t 90 line <&3 && [[ $line == 'HTTP/1.1 200'* ]] || return
        until [[ $line == hi ]]; do
            read -r -t 90 line <&3 || return
            [[ ${line,,} != 'connection: close'* ]] || open=''
        done
        count=$((count + 1))
        sleep 0.05
    done
    echo "$count requests with Connection: $1"
}

start_load() {
    rm -f /run/stop
    post close &
    load=($!)
    post keep-alive &
    load+=($!)
}

end_load() {
    touch /run/stop
    for client in "${load[@]}"; do wait "$client" || fail "$1: a request failed"; done
    echo "ok: $1: no request failed"
}

reload() {
    local old
    old=$(show MainPID)
    systemctl reload corelane
    has_replaced "$old" || fail "a reload has returned before the main process was replaced"
    echo "ok: a reload replaces the main process"
}

install_and_sandbox() {
    echo "# install"
    mkdir -p target/release/examples
    cp target/debug/examples/json_server target/release/examples/
    exits 0 deploy/install.sh
    echo "$output"
    same "it serves on port 80" '{"message":"Hello, World!"}' "$(get http://192.0.2.2/json)"
    has "pinned, on io_uring" "workers 4; CPUs 0-3; backend io_uring" "$(show StatusText)"
    same "unprivileged and filtered" "$(id -u corelane) 0000000000000400 2" \
        "$(status_field Uid) $(status_field CapEff) $(status_field Seccomp)"
    same "it is ready" ready "$(get http://127.0.0.1:9090/ready)"
    soon "its listeners are stored" 30 stores 5
    exits 0 systemd-analyze security --threshold=20 corelane
    exits 1 test -e /var/lib/corelane-tune/journal.json
    local pid
    pid=$(show MainPID)
    exits 0 deploy/install.sh
    same "a second run leaves it alone" "$pid" "$(show MainPID)"

    exits 0 deploy/install.sh $echo
    same "another program takes over" "$(show MainPID)" "$(get http://127.0.0.1/inspect | jq .pid)"
    has "by an upgrade" "upgraded: process $(show MainPID)" "$(journal)"

    # Emulation can starve a client for longer than the default grace.
    printf '%s\n' CORELANE_DRAIN_GRACE=10s CORELANE_STEERING=cpu >>$settings
    exits 0 deploy/install.sh
    has "a run applies edited settings" "steering cpu" "$output"
}

steers() {
    same "$1" "0 1 2 3" "$(for cpu in 0 1 2 3; do taskset -c $cpu curl -s http://127.0.0.1/inspect; done | jq .cpu | xargs)"
}

reload_and_restart() {
    local pid
    echo "# reload and restart under load"
    steers "connections are steered in the sandbox"
    start_load
    for _ in 1 2 3 4 5; do reload; done
    pid=$(show MainPID)
    replace /bin/false
    exits 1 systemctl reload corelane
    has "a broken binary fails the reload" "exited with status 1" "$(show StatusText)"
    same "and the old process serves on" "$pid active" "$(show MainPID) $(show ActiveState)"
    exits 0 deploy/install.sh $echo
    exits 1 deploy/install.sh /bin/false
    has "the installer takes a broken program back" "the previous one is back; the service is active" "$output"
    exits 0 cmp $echo $server
    systemctl restart corelane
    end_load "reloads and a restart"
    steers "and still are"
    same "nothing has crashed" 0 "$(show NRestarts)"
    exits 1 grep -E "not our child|only permitted for main|WARN" <(journal)

    echo "# a crash"
    reload
    pid=$(show MainPID)
    kill -KILL "$pid"
    exits 0 get http://127.0.0.1/inspect
    soon "systemd starts it again" 90 has_replaced "$pid"
    steers "the stored listeners keep their order"

    echo "# other settings"
    printf '%s\n' CORELANE_CPUS=0-1 'CORELANE_LISTEN=[::]:80,unix:/run/corelane/http.sock' \
        CORELANE_SHUTDOWN_DELAY=8s CORELANE_ACCESS_LOG=stdout >>$settings
    systemctl restart corelane
    soon "the store holds only what is used" 30 stores 4
    exits 0 get --unix-socket /run/corelane/http.sock http://guest/inspect?unix
    soon "the access log reaches the journal" 30 journalctl -u corelane --grep 'inspect\?unix'

    echo "# a stop right after a reload"
    reload
    soon "the old process ends" 60 is_alone
    systemctl stop --no-block corelane
    soon "/ready fails" 30 not_ready
    exits 0 get http://127.0.0.1/inspect
    systemctl stop corelane
    same "it has drained" "success draining" "$(show Result) $(journal | grep -o 'not ready\|draining$' | tail -n 1)"
    exits 7 get http://127.0.0.1/
    sed -i '/^CORELANE_\(CPUS\|LISTEN=\[\|SHUTDOWN_DELAY\|ACCESS_LOG\|STEERING\)/d' $settings
}

# replace PROGRAM: by renaming, as a package does.
replace() { install "$1" $server.next && mv $server.next $server; }

# begin_upload DESCRIPTOR: leaves a request under way that lacks three bytes.
begin_upload() {
    local line
    eval "exec $1<>/dev/tcp/127.0.0.1/80"
    printf 'POST /echo HTTP/1.1\r\nHost: guest\r\nExpect: 100-continue\r\nContent-Length: 3\r\n\r\n' >&"$1"
    read -r -t 30 line <&"$1"
    has "a request is under way" "100 Continue" "$line"
}

reload_waits() {
    local pid
    echo "# a reload waits, and fails with the cause"
    # The process that is reloaded may be that of the last release, as in a package's upgrade.
    exits 0 deploy/install.sh "$(test -e $released && echo $released || echo $echo)"
    pid=$(show MainPID)
    printf '#!/bin/sh\nsleep 12\nexit 3\n' >/run/slow-failure
    replace /run/slow-failure
    exits 1 systemctl reload corelane
    has "a program that fails late" "exited with status 3" "$(show StatusText)"
    has "the reload logs why" "corelane.service: upgrade failed: the new process" "$(journal)"
    rm $server
    for _ in 1 2; do
        exits 1 systemctl reload corelane
        has "a program that is missing" "No such file" "$(show StatusText)"
    done
    same "the old process serves on" "$pid ready" "$(show MainPID) $(get http://127.0.0.1:9090/ready)"
    replace $echo
    reload
    same "and the new one serves" "$(show MainPID)" "$(get http://127.0.0.1/inspect | jq .pid)"

    pid=$(show MainPID)
    systemctl kill --signal=HUP corelane
    soon "SIGHUP reopens the files" 30 journalctl -u corelane --grep "reopening the access log"
    same "and ends nothing" "$pid" "$(get http://127.0.0.1/inspect | jq .pid)"
    systemctl stop corelane

    systemd-run --quiet --unit=plain --property="ExecReload=+/usr/local/bin/corelane-reload plain" sleep 600
    exits 1 systemctl reload plain
    exits 0 systemctl is-active plain
    soon "a program without upgrades is left running" 30 journalctl -u plain --grep "does not call upgrade_on_signal"
    systemctl stop plain
}

stop_after_reloads() {
    local first second
    echo "# a stop while two old processes still finish their requests"
    exits 0 deploy/install.sh $echo
    echo CORELANE_SHUTDOWN_TIMEOUT=3s >>$settings
    systemctl restart corelane
    first=$(show MainPID)
    begin_upload 4
    begin_upload 5
    reload
    second=$(show MainPID)
    begin_upload 6
    reload
    sleep 6
    printf 'hi\n' >&4
    has "a request outlasts the shutdown timeout" $'\r\nhi' "$(timeout 30 cat <&4)"
    exits 0 kill -0 "$first" "$second"
    exits 0 timeout 40 systemctl stop corelane
    same "a stop leaves them only that timeout" "success 2" \
        "$(show Result) $(journalctl --sync && journalctl -o cat _PID="$first" _PID="$second" | grep -c "did not finish in time")"
    exec 4<&- 5<&- 6<&-
    sed -i '/^CORELANE_SHUTDOWN_TIMEOUT=3s/d' $settings
}

restart_after_reload() {
    local old new earlier
    echo "# a restart while the old process of a reload still drains"
    exits 0 deploy/install.sh $echo
    echo CORELANE_SHUTDOWN_TIMEOUT=60s >>$settings
    systemctl restart corelane
    earlier=$(journal | wc -l)
    old=$(show MainPID)
    begin_upload 4
    reload
    new=$(show MainPID)
    systemctl restart --no-block corelane
    soon "systemd signals what outlives the main process" 30 is_in_state final-sigterm
    soon "the old process has had two SIGTERMs" 30 has_had_two "$old"
    printf 'hi\n' >&4
    has "and finishes its request" $'\r\nhi' "$(timeout 30 cat <&4)"
    exec 4<&-
    soon "the restart goes on" 90 has_replaced "$new"
    exits 1 grep -E "SIGKILL|timed out|left-over" <(journal | tail -n "+$earlier")
    sed -i '/^CORELANE_SHUTDOWN_TIMEOUT=60s/d' $settings
    systemctl stop corelane
}

# polled EXAMPLE VARIABLE=VALUE...: leaves the packets that were busy-polled in $packets, and the
# server's log in $output.
polled() {
    local pid
    env CORELANE_LISTEN=198.51.100.1:8080 CORELANE_WORKERS=1 "${@:2}" "target/debug/examples/$1" 2>/run/polled.log &
    pid=$!
    soon "$1 starts" 60 grep -q "listening on" /run/polled.log
    nstat -n
    ip netns exec client curl --silent --fail --max-time 90 'http://198.51.100.1:8080/json?[1-300]' >/dev/null
    packets=$(nstat -z TcpExtBusyPollRxPackets | awk '/BusyPoll/ { print $2 }')
    kill "$pid"
    wait "$pid"
    output=$(</run/polled.log)
    rm /run/polled.log
}

busy_polling() {
    local before example packets
    echo "# busy polling before Linux 6.9"
    before=$(sysctl -n net.core.busy_poll)
    # A veth has NAPI with GRO at the receiver and no TSO at the sender.
    ip netns add client
    ip link add server type veth peer name client netns client
    ip address add 198.51.100.1/24 dev server
    ip link set server up
    ethtool -K server gro on
    ip -n client address add 198.51.100.2/24 dev client
    ip -n client link set client up
    ip netns exec client ethtool -K client tso off >/dev/null
    echo 2 >/sys/class/net/server/napi_defer_hard_irqs
    echo 20000000 >/sys/class/net/server/gro_flush_timeout

    sysctl -q net.core.busy_poll=0
    polled async_service CORELANE_BUSY_POLL=10ms
    same "without the sysctl nothing is polled" 0 "$packets"
    has "and the log gives advice" "net.core.busy_poll to 1 to 50 and CORELANE_BACKEND=epoll" "$output"
    sysctl -q net.core.busy_poll=50
    for example in json_server async_service; do
        polled $example CORELANE_BUSY_POLL=10ms CORELANE_BACKEND=epoll
        ((packets > 0)) || fail "$example polled no packet"
        has "with that advice, $example polls $packets packets" "net.core.busy_poll=50 applies" "$output"
    done
    sysctl -q net.core.busy_poll=5000
    polled async_service CORELANE_BUSY_POLL=10ms CORELANE_BACKEND=epoll
    same "a time that would hold up tokio is not used" 0 "$packets"
    has "and the log says so" "tokio is not held up" "$output"
    sysctl -q net.core.busy_poll="$before"
    ip link delete server
    ip netns delete client
}

serves_http3() { same "$1" "$(show MainPID)" "$(h3 192.0.2.2 443 /inspect | jq .pid)"; }
udp_sockets() { ss -Hlun sport = 443 | wc -l; }

http3() {
    local pid
    echo "# HTTP/3"
    exits 0 deploy/install.sh $echo
    cp $settings /run/settings
    install -m 640 -g corelane tests/fixtures/tls/ec{,-key}.pem /etc/corelane/
    printf '%s\n' CORELANE_LISTEN=0.0.0.0:443 CORELANE_HTTP3=on CORELANE_DRAIN_GRACE=10s \
        CORELANE_TLS_CERT=/etc/corelane/ec.pem CORELANE_TLS_KEY=/etc/corelane/ec-key.pem >>$settings
    systemctl restart corelane
    serves_http3 "it is served in the sandbox"
    # Four listeners, the admin's, four UDP sockets and the secret.
    soon "its sockets are stored" 30 stores 10

    rm -f /run/stop
    h3_load 443 /run/stop &
    load=($!)
    hold_download 443
    reload
    reload
    resume_download
    same "a download outlasts two reloads" whole "$outcome"
    for _ in 1 2 3; do
        soon "the old processes end" 90 is_alone
        reload
    done
    same "the sockets are used again" 12 "$(udp_sockets)"
    soon "and all are stored" 30 stores 18
    serves_http3 "the last process serves"
    systemctl restart corelane
    serves_http3 "and so does one after a restart"
    end_load "HTTP/3 through reloads and a restart"

    reload
    hold_download 443
    pid=$(show MainPID)
    kill -KILL "$pid"
    soon "systemd starts it again after a crash" 90 has_replaced "$pid"
    resume_download
    has "a client of the dead process gets a reset" ERR_DRAINING "$outcome"
    serves_http3 "and a new one is served"

    systemctl stop corelane
    printf '%s\n' '[Socket]' ListenStream=443 >/run/systemd/system/corelane.socket
    systemctl daemon-reload
    systemctl start corelane.socket corelane.service
    reload
    serves_http3 "it binds UDP beside a socket unit"
    systemctl stop corelane.socket corelane.service
    rm /run/systemd/system/corelane.socket /etc/corelane/ec{,-key}.pem
    systemctl daemon-reload
    cp /run/settings $settings
    same "a stop frees the port" 0 "$(udp_sockets)"
}

watchdog() {
    local pid
    echo "# the watchdog"
    set_unit WatchdogSec=10s LimitCORE=0
    systemctl start corelane
    reload
    pid=$(show MainPID)
    sleep 22
    same "an upgraded process keeps it fed" "$pid" "$(show MainPID)"
    ! get http://127.0.0.1/block/60000 || fail "the blocked request was answered"
    soon "a hung worker gets the service restarted" 60 has_replaced "$pid"
    has "by the watchdog" "Watchdog timeout" "$(journal)"
    has "and the log names the worker" "has not turned" "$(journal)"
    set_unit
}

options() {
    echo "# --no-seccomp and --tune"
    exits 0 env CORELANE=target/debug/corelane deploy/install.sh --no-seccomp --tune
    same "no filter is left" 0 "$(status_field Seccomp)"
    rm /etc/systemd/system/corelane.service.d/no-seccomp.conf
    exits 0 deploy/install.sh
    same "removing the drop-in brings it back" 2 "$(status_field Seccomp)"
    has "on a tuned host it steers by itself" "steering cpu (auto" "$(show StatusText)"

    echo "# socket activation"
    exits 0 deploy/install.sh --socket
    exits 0 systemd-analyze verify --recursive-errors=no /etc/systemd/system/corelane*.{service,socket,timer}
    same "verify has no warning" "" "$output"
    systemctl stop corelane.service
    exits 0 get http://192.0.2.2/inspect
    soon "a connection starts the service" 30 says "one listener takes every connection"
    start_load
    reload
    systemctl restart corelane.service
    end_load "a reload and a restart on the unit's socket"
}

after_a_reboot() {
    echo "# after a reboot"
    soon "it is back" 120 get http://127.0.0.1:9090/ready
    exits 0 get http://192.0.2.2/inspect
    exits 0 deploy/install.sh --uninstall
    exits 7 get http://127.0.0.1/
    exits 1 test -e /var/lib/corelane-tune/journal.json
    same "only the edited settings are left" $settings \
        "$(find /etc /usr/local /var/lib -path '*corelane*' ! -type d ! -path '/var/lib/systemd/*' ! -name lock)"
    echo "All passed."
}

if (($#)); then
    for part; do "$part"; done
    echo "All passed."
    exit 0
fi
if ((GUEST_BOOT == 1)); then
    install_and_sandbox
    reload_and_restart
    reload_waits
    stop_after_reloads
    restart_after_reload
    busy_polling
    http3
    watchdog
    options
    exit 75
fi
after_a_reboot
