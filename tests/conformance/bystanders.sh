#!/bin/bash
# Rude users beside a slow call, on the one HTTP/2 connection of Go's ReverseProxy, HAProxy, libcurl and
# grpc-go, on both backends. It needs Go, haproxy, curl, a C compiler and libcurl4-openssl-dev.
cd "$(dirname "$0")/../.." || exit
source tests/common/servers.sh

proxy=
trap 'stop_proxy; stop; rm -rf "$work"' EXIT

stop_proxy() {
    if [[ -n $proxy ]]; then
        kill "$proxy"
        wait "$proxy" || true
        proxy=
    fi
}

# start_proxy COMMAND... runs one that listens on $front.
start_proxy() {
    stop_proxy
    "$@" &
    proxy=$!
    curl -sSf --noproxy '*' --retry 10 --retry-connrefused -o /dev/null "http://$front/json" 2>/dev/null
}

# spared WHAT COMMAND...
spared() {
    local report
    report=$(timeout 100 "${@:2}") || fail "$1, $backend"
    [[ $report =~ beside\ [0-9]{3} ]] || fail "$1, $backend: hardly any rude calls: $report"
    echo "ok: $1, $backend: $report"
}

if [[ -z ${EXAMPLES:-} ]]; then
    cargo build --all-features --example async_service
    cargo build --package corelane-grpc-example --bin grpc
fi
go build -C tests/conformance/bystanders -o "$work/bystanders"
cc -o "$work/timeouts" tests/conformance/http2/timeouts.c -lcurl
front=127.0.0.1:${FRONT_PORT:-18471}

for backend in epoll io_uring; do
    start async_service CORELANE_BACKEND=$backend
    start_proxy "$work/bystanders" proxy "$front" "127.0.0.1:$port"
    for rudeness in cancels repeats; do
        spared "Go's proxy, $rudeness" "$work/bystanders" http "$front" $rudeness
    done

    cat >"$work/haproxy.cfg" <<END
global
    nbthread 1
    maxconn 1000
defaults
    mode http
    option abortonclose
    retries 0
    timeout connect 60s
    timeout client 60s
    timeout server 60s
listen front
    bind $front
    http-reuse always
    server one 127.0.0.1:$port proto h2
END
    start_proxy haproxy -db -f "$work/haproxy.cfg"
    for rudeness in cancels control; do
        spared "HAProxy, $rudeness" "$work/bystanders" http "$front" $rudeness
    done
    stop_proxy

    start async_service CORELANE_BACKEND=$backend "${with_tls[@]}"
    spared "libcurl, cancels" "$work/timeouts" "https://127.0.0.1:$port" tests/fixtures/tls/root.pem

    start ../grpc CORELANE_BACKEND=$backend
    for rudeness in cancels repeats; do
        spared "grpc-go, $rudeness" "$work/bystanders" grpc "127.0.0.1:$port" $rudeness
    done
done
