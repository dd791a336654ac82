#!/bin/bash
# The example `edge` is upgraded twice under headless Chromium, which has come by the redirect, keeps
# fetching from both sites, and holds an event stream and a WebSocket. It needs Debian's chromium,
# openssl and python3.
cd "$(dirname "$0")/../.." || exit
source tests/common/edge.sh

[[ -n ${EXAMPLES:-} ]] || cargo build --all-features --example edge

# The page names each process to which it has both an event stream and a WebSocket.
has_reached_browser() { grep -qs "GET /?reached=$server " "$work/access"; }

for backend in epoll io_uring; do
    start_edge CORELANE_BACKEND=$backend CORELANE_ACCESS_LOG="$work/access"
    python3 tests/conformance/chromium/browse.py "http://shop.localhost:$http_port/" \
        "$(mktemp -d -p "$work")" --log-net-log="$work/net.json" \
        <tests/conformance/chromium/edge.js >"$work/result" &
    browser=$!
    for _ in 1 2; do
        await "the browser reaches process $server" has_reached_browser
        upgrade
    done
    wait $browser
    unsent=$(python3 tests/conformance/chromium/unsent.py "$work/net.json")
    expect "Chromium on $backend gets every answer, and has $unsent requests that it never sent" \
        "https: h2; 3 processes; closes 1001,1001; $unsent failures" "$(cat "$work/result")"
done
