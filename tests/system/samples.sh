#!/bin/bash
# packages: haproxy nginx-light curl iproute2 util-linux
# WebSocket, event streams and large bodies through HAProxy and nginx with the shipped configurations.
set -euo pipefail
# shellcheck source=tests/fixtures/check.sh
source tests/fixtures/check.sh

if [[ ${1:-} != inside ]]; then
    ((EUID == 0)) || fail "this needs root, to make namespaces"
    # When this shell ends as PID 1, all that it has started ends too.
    exec unshare --net --mount-proc --pid --fork --kill-child "$0" inside
fi
(($$ == 1)) || fail "this is not a PID namespace of its own"
ip link set lo up
for host in 1 2 11 12 13; do ip address add "192.0.2.$host/32" dev lo; done
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs tmpfs /var/lib/nginx
mkdir /run/haproxy
trap '(($? == 0)) || tail -n 15 /run/*.log' EXIT

declare -A proxies=([HAProxy]=192.0.2.1 [nginx]=192.0.2.2) backends=([11]=io_uring [12]=epoll [13]=auto)
get() { curl --silent --fail --noproxy '*' --max-time 60 "$@"; }

# echo_after ADDRESS SECONDS: prints the status of a WebSocket's handshake, and the echo of a
# message that is sent after that silence.
echo_after() {
    local line status
    exec 3<>"/dev/tcp/$1/80"
    printf '%s\r\n' "GET /ws HTTP/1.1" "Host: site" "Connection: keep-alive, Upgrade" "Upgrade: websocket" \
        "Sec-WebSocket-Version: 13" "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==" "" >&3
    read -r -t 20 _ status _ <&3
    while read -r -t 20 line <&3 && [[ $line != $'\r' ]]; do :; done
    sleep "$2"
    # A text frame, whose mask of zeros changes nothing.
    printf '\x81\x85\0\0\0\0hello' >&3
    echo "$status $(timeout 20 head -c 7 <&3 | tail -c 5)"
}

for host in "${!backends[@]}"; do
    CORELANE_LISTEN=192.0.2.$host:80 CORELANE_ADMIN=192.0.2.$host:9090 CORELANE_BACKEND=${backends[$host]} \
        CORELANE_WORKERS=1 target/debug/examples/async_service 2>"/run/$host.log" &
    soon "$host is ready" 20 get "http://192.0.2.$host:9090/ready"
done

# The timeouts of a minute, which are also nginx's default, become 3 s. A silence of 4 s stands for a long one.
sed -e "s/bind :80/bind ${proxies[HAProxy]}:80/" -e 's|log /dev/log|log stderr|' -e 's/ 60s$/ 3s/' \
    deploy/haproxy.cfg >/run/haproxy.cfg
haproxy -db -f /run/haproxy.cfg 2>/run/haproxy.log &
cat >/run/nginx.conf <<END
pid /run/nginx.pid; error_log /run/nginx.log; events {}
http {
    access_log off; proxy_read_timeout 3s;
    $(sed "s/listen 80/listen ${proxies[nginx]}:80/" deploy/nginx.conf)
}
END
nginx -c /run/nginx.conf -e /run/nginx.log -g 'daemon off;' &

size=30000000
head -c $size /dev/zero >/run/body
for proxy in "${!proxies[@]}"; do
    address=${proxies[$proxy]}
    soon "$proxy answers" 20 get "http://$address/"
    same "$proxy carries a WebSocket through a silence" "101 hello" "$(echo_after "$address" 4)"
    same "$proxy waits for a slow handler" "slept 4000 ms" "$(get "http://$address/sleep/4000")"
    # A buffer of 4 KiB would take 50 s to fill.
    same "$proxy passes each event on at once" "data: tick 0" \
        "$(get --no-buffer --max-time 20 "http://$address/events" | head -n 1 || true)"
    same "$proxy takes a large upload" $size "$(get --data-binary @/run/body "http://$address/count")"
    same "$proxy takes one of unknown length" $size "$(get -X POST -T - "http://$address/count" </run/body)"
    same "$proxy gives a large download" $size "$(get "http://$address/stream/$size" | wc -c)"
done
echo "All passed."
