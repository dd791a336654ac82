# shellcheck shell=bash
# For scripts that run the example `edge` and upgrade it. Source it in place of servers.sh.
source tests/common/servers.sh

site=$work/site
examples/edge-setup.sh "$site"

# start_edge [VARIABLE=VALUE...] also sets $http_port and $staff_port.
# shellcheck disable=SC2034
start_edge() {
    start "edge $site" CORELANE_WORKERS=2 EDGE_HTTP=127.0.0.1:0 EDGE_STAFF=127.0.0.1:0 "$@"
    http_port=$(sed -nE 's/.*:([0-9]+) as "http".*/\1/p' "$work/log")
    staff_port=$(sed -nE 's/.*:([0-9]+) as "staff".*/\1/p' "$work/log")
}

# await WHAT COMMAND...
await() {
    for _ in {1..1200}; do
        if "${@:2}"; then return; fi
        sleep 0.1
    done
    fail "$1: $(cat "$work/log")"
}

# Returns when the new process serves, and makes that $server.
upgrade() {
    local old=$server
    kill -USR2 "$old"
    await "the upgrade" find_successor "$old"
}

find_successor() {
    local new
    new=$(sed -nE 's/.*upgraded: process ([0-9]+).*/\1/p' "$work/log" | tail -n 1)
    [[ -n $new && $new != "$1" ]] && server=$new
}

# A successor is no child of this shell, so `wait` cannot tell when it has ended.
stop() {
    if [[ -n $server ]]; then
        kill "$server"
        await "the end of process $server" test ! -e "/proc/$server/exe"
        server=
    fi
}
