#!/bin/bash
# Real HTTP/2 clients against async_service and the grpc example, over TCP, TLS and a Unix socket, on
# both backends. It needs curl, h2load, Node, Go 1.24, a JDK, and Python with grpcio, which PYTHON names.
cd "$(dirname "$0")/../.." || exit
source tests/common/servers.sh

clients=tests/conformance/http2
root=tests/fixtures/tls/root.pem

# serve PROGRAM starts it for $backend and $scheme, and sets $address.
serve() {
    local settings=(CORELANE_BACKEND="$backend")
    case $scheme in
    https) settings+=("${with_tls[@]}") ;;
    unix) settings+=(CORELANE_LISTEN="127.0.0.1:0,unix:$work/socket") ;;
    esac
    start "$1" "${settings[@]}"
    address=127.0.0.1:$port
    [[ $scheme != unix ]] || address=$work/socket
}

# answered NAME COMMAND...
answered() {
    expect "$1, $scheme, $backend" "all answered" "$(timeout 300 "${@:2}")"
}

if [[ -z ${EXAMPLES:-} ]]; then
    cargo build --all-features --example async_service
    cargo build --package corelane-grpc-example --features tls --bin grpc
fi
go build -o "$work/go-client" "$clients/client.go"
keytool -importcert -noprompt -file "$root" -keystore "$work/roots" -storepass unused 2>/dev/null
head -c 3000000 /dev/urandom >"$work/body"

for backend in epoll io_uring; do
    for scheme in http https unix; do
        serve async_service
        url=$scheme://$address curl=(--cacert "$root" --http2-prior-knowledge) h2load=()
        if [[ $scheme == unix ]]; then
            url=http://localhost curl+=(--unix-socket "$address") h2load=(-B "unix:$address")
        fi
        expect "curl, $scheme, $backend" "3000000 over 2" \
            "$(curl -sS "${curl[@]}" -w ' over %{http_version}' --data-binary "@$work/body" "$url/count")"
        expect "h2load, $scheme, $backend" "5000 succeeded" \
            "$(h2load "${h2load[@]}" -n 5000 -c 4 -m 150 "$url/json")"
        answered Node node "$clients/client.mjs" "$scheme" "$address" "$root"
        answered Go env SSL_CERT_FILE="$root" "$work/go-client" "$scheme" "$address"
        if [[ $scheme == https ]]; then
            answered Java java -Djavax.net.ssl.trustStore="$work/roots" \
                -Djavax.net.ssl.trustStorePassword=unused "$clients/Client.java" "$address"
        fi
        serve ../grpc
        answered grpcio "${PYTHON:-python3}" "$clients/grpc_client.py" "$scheme" "$address" "$root"
    done
done
