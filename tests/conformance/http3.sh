#!/bin/bash
# Real HTTP/3 clients, on both backends.
#
#     tests/conformance/http3.sh [ngtcp2] [quic_go] [aioquic] [browser]
#
# It needs Debian's ngtcp2-client, chromium and openssl, Go, and Python with aioquic, which PYTHON names.
cd "$(dirname "$0")/../.." || exit
source tests/common/edge.sh

clients=tests/conformance/http3
root=tests/fixtures/tls/root.pem

start_async_service() {
    rm -f "$work/access"
    start async_service CORELANE_BACKEND="$1" CORELANE_WORKERS=2 CORELANE_HTTP3=on "${with_tls[@]}" \
        CORELANE_ACCESS_LOG="$work/access"
}

ngtcp2() { tests/system/http3.sh; }

has_more_posts() { (($(grep -c "POST /count" "$work/access") > $1 + 50)); }

quic_go() {
    go build -C $clients -o "$work/go-client"
    for backend in epoll io_uring; do
        start_async_service $backend
        SSL_CERT_FILE=$root timeout 300 "$work/go-client" "127.0.0.1:$port" "$work/stop" >"$work/result" &
        client=$!
        for _ in {1..10}; do
            await "quic-go posts" has_more_posts "$(grep -c "POST /count" "$work/access")"
            upgrade
        done
        touch "$work/stop"
        wait $client
        expect "quic-go through 10 upgrades, $backend" "all answered" "$(cat "$work/result")"
        rm "$work/stop"
    done
}

aioquic() {
    for backend in epoll io_uring; do
        start_async_service $backend
        expect "aioquic, $backend" "all answered" "$(timeout 300 "${PYTHON:-python3}" $clients/client.py "$port" $root)"
    done
}

make_page_of_200_files() {
    mkdir "$site/shop/many"
    echo '<!doctype html><script>scripts = 0</script>' >"$site/shop/many/index.html"
    for n in {1..100}; do
        echo "scripts++; // $(head -c $((n * 300)) /dev/urandom | base64 -w0)" >"$site/shop/many/$n.js"
        echo '<svg xmlns="http://www.w3.org/2000/svg" width="8" height="8"/>' >"$site/shop/many/$n.svg"
        echo "<script src=$n.js></script><img src=$n.svg>" >>"$site/shop/many/index.html"
    done
}

key_hash() { openssl pkey -in "$site/$1.key" -pubout -outform der | openssl dgst -sha256 -binary | base64; }
has_reached_browser() { grep -qs "GET /?reached=$server " "$work/access"; }

browser() {
    make_page_of_200_files
    cp tests/conformance/chromium/edge.js "$site/shop"
    # QUIC takes a private certificate only for a host that the last flag names. With another port
    # there, the browser still has to go by Alt-Svc.
    local flags=(--enable-quic "--ignore-certificate-errors-spki-list=$(key_hash shop),$(key_hash blog)"
        "--origin-to-force-quic-on=shop.localhost:1,blog.localhost:1")
    for backend in epoll io_uring; do
        rm -f "$work/access"
        start_edge CORELANE_BACKEND=$backend CORELANE_HTTP3=on CORELANE_ACCESS_LOG="$work/access"
        python3 tests/conformance/chromium/browse.py "https://shop.localhost:$port/" "$(mktemp -d -p "$work")" \
            "${flags[@]}" --log-net-log="$work/net.json" <tests/conformance/chromium/http3.js >"$work/result" &
        client=$!
        for _ in 1 2; do
            await "the browser reaches process $server" has_reached_browser
            upgrade
        done
        wait $client
        stop
        expect "Chromium finds HTTP/3 and loads a site, $backend" \
            "200 files over h3, 100 scripts run, 100 pictures shown; https: h2" "$(cat "$work/result")"
        unsent=$(python3 tests/conformance/chromium/unsent.py "$work/net.json")
        expect "in two upgrades it gets every answer, and has $unsent requests that it never sent" \
            "3 processes; closes 1001,1001; $unsent failures" "$(cat "$work/result")"
        expect "it stays with HTTP/3" 3 "$(grep -c 'GET /?reached=[0-9]* HTTP/3' "$work/access")"
        expect "its WebSockets go over TCP" 3 "$(grep -c 'GET /ws HTTP/[12].*" 101' "$work/access")"
    done
}

[[ -n ${EXAMPLES:-} ]] || cargo build --all-features --example async_service --example echo --example edge
(($#)) || set -- ngtcp2 quic_go aioquic browser
for part; do "$part"; done
