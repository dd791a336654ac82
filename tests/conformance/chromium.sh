#!/bin/bash
# Headless Chromium loads a page from async_service over HTTP/2, and exchanges a WebSocket message
# over the same connection.
# It needs Debian's chromium and python3.
cd "$(dirname "$0")/../.." || exit
source tests/common/servers.sh

[[ -n ${EXAMPLES:-} ]] || cargo build --all-features --example async_service
start async_service "${with_tls[@]}" CORELANE_ACCESS_LOG="$work/access"
seen=$(python3 tests/conformance/browse.py "127.0.0.1:$port" "$work/profile")
expect "Chromium" "h2 Hello from corelane ping" "$seen"
stop
expect "the WebSocket's protocol" '"GET /ws HTTP/2.0" 101' "$(cat "$work/access")"
