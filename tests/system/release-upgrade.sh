#!/bin/bash
# packages: curl git iproute2 jq ngtcp2-client util-linux wrk
# The last release is upgraded to this checkout while it runs, and this checkout to itself, under load
# on connections that are kept and on new ones. No request may fail. The same is then done with HTTP/3,
# which the release lacks, and back to the release.
set -euo pipefail
source tests/fixtures/check.sh
source tests/fixtures/ngtcp2.sh

release=0.2.0
release_commit=2bc061dbb4ec8707574a8aef4395949ad422e844
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
released=$target/released

if [[ ${1:-} != inside ]]; then
    ((EUID == 0)) || fail "this needs root, to make namespaces"
    git cat-file -e "$release_commit^{commit}" ||
        fail "release $release is not in the history; in a shallow clone, run 'git fetch --unshallow'"
    rm -rf "$released/source"
    mkdir -p "$released/source"
    # With the commit's own times, Cargo would take the build of an earlier release for fresh.
    git archive "$release_commit" | tar -x --touch --no-same-owner -C "$released/source"
    # This shares the checkout's compiled dependencies, but does not replace its programs.
    CARGO_BUILD_BUILD_DIR=$target CARGO_TARGET_DIR=$released/out \
        cargo build --manifest-path "$released/source/Cargo.toml" --locked --all-features --example echo
    # Under sudo, the user's next build has to be able to replace what this one made.
    if [[ -n ${SUDO_UID:-} ]]; then
        chown -R --from=root --reference="$target" "$target"
    fi
    # When this shell ends as PID 1, all that it has started ends too.
    exec unshare --net --mount-proc --pid --fork --kill-child "$0" inside
fi
(($$ == 1)) || fail "this is not a PID namespace of its own"
ip link set lo up
work=$(mktemp -d)
trap '(($? == 0)) || tail -n 20 "$work"/*.log; rm -rf "$work"' EXIT

tls=tests/fixtures/tls
admin=http://127.0.0.1:9090
current=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
declare -A programs=([$release]=$released/out/debug/examples/echo [$current]=$target/debug/examples/echo)

get() { curl --silent --fail --noproxy '*' --max-time 20 --cacert $tls/root.pem "$@"; }
has_ended() { ! grep -qsv ') Z ' "/proc/$1/stat"; }

# serves VERSION: that version runs, and has answered enough requests to be under load.
serves() {
    get $admin/metrics | awk -v info="corelane_build_info{version=\"$1\"}" '
        $1 == info { runs = 1 }
        /^corelane_requests_total/ { requests += $2 }
        END { exit !(runs && requests >= 1000) }'
}

# begin_upgrade_to VERSION: sets $old.
begin_upgrade_to() {
    old=$(get "$url/inspect" | jq .pid)
    ln -sfn "${programs[$1]}" "$work/server"
    kill -USR2 "$old"
    soon "$1 serves the load" 30 serves "$1"
}

# upgrade_to VERSION
upgrade_to() {
    begin_upgrade_to "$1"
    soon "the old process has ended" 30 has_ended "$old"
    soon "the new one serves the load" 30 serves "$1"
    get --unix-socket "$work/socket" "${url%:*:*}://localhost/" || fail "$1 has lost the Unix socket"
}

# start_release_under_load SCHEME [VARIABLE=VALUE...]
start_release_under_load() {
    url=$1://127.0.0.1:8080
    ln -sfn "${programs[$release]}" "$work/server"
    env CORELANE_LISTEN="127.0.0.1:8080,unix:$work/socket" CORELANE_ADMIN=127.0.0.1:9090 \
        CORELANE_BACKEND="$backend" CORELANE_WORKERS=2 "${@:2}" "$work/server" 2>"$work/server.log" &
    soon "$release is ready" 20 get $admin/ready

    loads=()
    for connection in keep-alive close; do
        wrk -t1 -c8 -d180s --timeout 20s -H "Connection: $connection" "$url/bytes/2000" \
            >"$work/$connection.log" &
        loads+=($!)
    done
    soon "$release serves the load" 30 serves $release
}

judge_load_and_stop() {
    kill -INT "${loads[@]}"
    wait "${loads[@]}"
    for report in "$work"/{keep-alive,close}.log; do
        grep -E '^ *[1-9][0-9]* requests in' "$report" || fail "$backend: a load made no request"
        if grep -E 'Socket errors|Non-2xx' "$report"; then
            fail "$backend: requests have failed"
        fi
    done
    last=$(get "$url/inspect" | jq .pid)
    kill "$last"
    soon "the last process has ended" 30 has_ended "$last"
}

for backend in epoll io_uring; do
    echo "-- $backend"
    start_release_under_load http
    upgrade_to "$current"
    # The sockets that came from the release have to be fit to hand on.
    upgrade_to "$current"
    judge_load_and_stop

    echo "-- $backend, with HTTP/3"
    start_release_under_load https CORELANE_HTTP3=on CORELANE_TLS_CERT=$tls/ec.pem CORELANE_TLS_KEY=$tls/ec-key.pem
    upgrade_to "$current"
    h3_load 8080 "$work/$backend.stop" &
    quic_load=$!
    upgrade_to "$current"
    touch "$work/$backend.stop"
    wait $quic_load

    hold_download 8080
    begin_upgrade_to $release
    resume_download
    same "a download outlasts the way back" whole "$outcome"
    soon "the old process has ended" 30 has_ended "$old"
    same "and has freed the UDP port" "" "$(ss -Hlun)"
    upgrade_to "$current"
    same "HTTP/3 is back" "200 OK" "$(h3 127.0.0.1 8080 /status/200)"
    judge_load_and_stop
done
