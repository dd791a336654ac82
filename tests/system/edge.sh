#!/bin/bash
# packages: curl openssl
# The example `edge` is upgraded twice while curl keeps asking each of its sites and listeners.
source tests/common/edge.sh

cat "$site"/{shop,blog}.pem >"$work/trusted.pem"
echo token >"$site/acme/challenge"
head -c 30000000 /dev/urandom >"$site/blog/large"

get() { curl --no-progress-meter --noproxy '*' --ipv4 --max-time 120 --cacert "$work/trusted.pem" "$@"; }
status() { get -o /dev/null -w '%{http_code}' "$@"; }
as_staff() { get --cert "$site/staff.pem" --key "$site/staff.key" "$@"; }

# load NAME WANTED COMMAND... repeats the command until the file `done` exists. Each of its lines
# has to match WANTED, and none may be an error.
load() {
    until [[ -e $work/done || ! -e $work ]]; do "${@:3}" 2>&1 || echo "exit $?"; done >"$work/$1.out" &
    loads+=($!)
    wanted[$1]=$2
}

# Whether each load has had new answers since the last call of `mark`.
mark() { for name in "${!wanted[@]}"; do seen[$name]=$(wc -l <"$work/$name.out"); done; }
has_moved() { for name in "${!wanted[@]}"; do (($(wc -l <"$work/$name.out") > seen[$name] + 20)) || return; done; }

# session OPTION: says whether a handshake with the staff's port is new or reused.
session() {
    printf 'GET /status HTTP/1.0\r\n\r\n' | openssl s_client -connect "127.0.0.1:$staff_port" -ign_eof \
        -cert "$site/staff.pem" -key "$site/staff.key" "$1" "$work/session" 2>&1
}

for backend in epoll io_uring; do
    start_edge CORELANE_BACKEND=$backend
    shop=https://shop.localhost:$port blog=https://blog.localhost:$port
    http=http://blog.localhost:$http_port staff=https://shop.localhost:$staff_port

    expect "a host of the other certificate" 421 "$(status -H "Host: blog.localhost" "$shop/")"
    expect "the staff's routes are not public" 404 "$(status "$shop/status")"
    expect "nor are the sites on the staff's port" 404 "$(as_staff -o /dev/null -w '%{http_code}' "$staff/")"
    expect "that port needs a certificate" 000 "$(status "$staff/status" 2>/dev/null || true)"
    expect "ACME's challenge" token "$(get "$http/.well-known/acme-challenge/challenge")"
    expect "a first session" "New, TLSv1.3" "$(session -sess_out)"

    rm -f "$work/done"
    loads=()
    declare -A wanted=() seen=()
    load shop "This is the shop" get --http2 --parallel "$shop/?[1-10]"
    load blog "This is the blog" get --http1.1 --tls-max 1.2 "$blog/?[1-10]"
    load redirect "This is the blog" get --location "$http/?[1-10]"
    load staff "^process [0-9]" as_staff "$staff/status?[1-10]"
    # The download stands still until the end.
    get "$blog/large" | { until [[ -e $work/done || ! -e $work ]]; do sleep 0.1; done && cmp - "$site/blog/large"; } &
    download=$!
    get --no-buffer "$shop/events" >"$work/events" &
    events=$!
    first=$server
    await "the first event" grep -qs "data: $first" "$work/events"
    for step in upgrade upgrade true; do
        mark
        await "more answers" has_moved
        $step
    done
    touch "$work/done"
    wait "${loads[@]}"

    for name in "${!wanted[@]}"; do
        if grep -v "${wanted[$name]}" "$work/$name.out" | grep .; then fail "$name on $backend"; fi
        echo "ok: $(grep -c . "$work/$name.out") answers and no failure for $name, on $backend"
    done
    expect "the last process answers" "process $server" "$(tail -n 1 "$work/staff.out")"
    wait $download || fail "the download is not whole"
    wait $events || fail "the event stream was cut, and not ended"
    wait "$first" || fail "the first process has failed: $(cat "$work/log")"
    expect "the first session is resumed" "Reused, TLSv1.3" "$(session -sess_in)"
done
