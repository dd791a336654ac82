#!/bin/bash
# Headless Chromium loads a page from async_service over HTTP/2, and exchanges a WebSocket message
# over the same connection. Then two visitors use the chat example, over HTTP/1.1 and over HTTP/2.
# It needs Debian's chromium and python3.
cd "$(dirname "$0")/../.." || exit
source tests/common/servers.sh

[[ -n ${EXAMPLES:-} ]] || cargo build --all-features --example async_service --example chat

# browse SCHEME SCRIPT
browse() {
    local here=tests/conformance/chromium
    python3 $here/browse.py "$1://127.0.0.1:$port/" "$(mktemp -d -p "$work")" <"$here/$2"
}

start async_service "${with_tls[@]}" CORELANE_ACCESS_LOG="$work/access"
expect "Chromium" "h2 Hello from corelane ping" "$(browse https echo.js)"
stop
expect "the WebSocket's protocol" '"GET /ws HTTP/2.0" 101' "$(cat "$work/access")"

other='<i>Bo</i> & co'
lines="Zoë has joined | $other has joined | Zoë hello 👋 | $other <img src=\"x\"> | $other has left"
for backend in epoll io_uring; do
    start chat CORELANE_BACKEND=$backend CORELANE_WORKERS=2
    expect "the chat over HTTP/1.1, on $backend" "$lines" "$(browse http chat.js)"
    start chat CORELANE_BACKEND=$backend CORELANE_HTTP2=on "${with_tls[@]}" \
        CORELANE_ACCESS_LOG="$work/$backend"
    expect "the chat over TLS, on $backend" "$lines" "$(browse https chat.js)"
    stop
    expect "its protocol" '"GET /ws?name=Zo%C3%AB HTTP/2.0" 101' "$(cat "$work/$backend")"
done
