#!/bin/bash
# packages: ngtcp2-client
# HTTP/3 against ngtcp2's client: with loss, from an address that changes, and on wildcard addresses.
source tests/common/servers.sh
source tests/fixtures/ngtcp2.sh

head -c 1000000 /dev/urandom >"$work/body"

# echoes WHAT ADDRESS [OPTION...]
echoes() {
    h3 "$2" "$port" /echo --http-method POST --data "$work/body" "${@:3}" | cmp - "$work/body" ||
        fail "$1, $backend: $(cat "$work/log")"
    echo "ok: $1, $backend"
}

for backend in epoll io_uring; do
    # With several workers, a packet that is steered by its sender's address goes astray.
    settings=(CORELANE_BACKEND="$backend" CORELANE_HTTP3=on CORELANE_WORKERS=4 "${with_tls[@]}")
    start echo "${settings[@]}" CORELANE_ACCESS_LOG="$work/$backend"
    echoes "a megabyte each way" 127.0.0.1
    echoes "5% loss each way" 127.0.0.1 --tx-loss 0.05 --rx-loss 0.05
    moving=(--change-local-addr=100ms --delay-stream=200ms)
    echoes "a client that moves" 127.0.0.1 "${moving[@]}"
    echoes "a NAT that rebinds" 127.0.0.1 "${moving[@]}" --nat-rebinding
    echoes "new keys" 127.0.0.1 --key-update=100ms --delay-stream=200ms
    echoes "another version first" 127.0.0.1 --version 0x1a2a3a4a --preferred-versions v1
    h3 127.0.0.1 "$port" /status/201 --nstreams 500 >/dev/null
    stop
    expect "500 requests on a connection, $backend" 500 "$(grep -c 'GET /status/201 HTTP/3.0" 201' "$work/$backend")"

    for wildcard in 0.0.0.0 '[::]'; do
        [[ $wildcard == 0.0.0.0 || -e /proc/net/if_inet6 ]] || fail "this needs IPv6"
        start echo "${settings[@]}" CORELANE_LISTEN="$wildcard:0"
        echoes "$wildcard answers from the address that was asked" 127.0.0.9
    done
    echoes IPv6 ::1
done
