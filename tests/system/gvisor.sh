#!/bin/bash
# packages: curl iproute2 runsc util-linux
# Under gVisor and on Linux, a server starts with two workers, and a second one finds its address in
# use. Each runs with a loopback interface of its own and no other network.
if [[ ${1:-} != inside ]]; then
    set -euo pipefail
    echo "-- Linux"
    unshare --net sh -c "ip link set lo up && exec $0 inside"
    echo "-- gVisor"
    state=$(mktemp -d)
    trap 'rm -rf "$state"' EXIT
    # Through a pipe, because runsc writes to a file from its start.
    unshare --net --mount runsc --root "$state" --network=none "do" "$0" inside 2>&1 | cat
    exit
fi
source tests/common/servers.sh

for address in 127.0.0.1:0 127.0.0.1:8080 0.0.0.0:8081; do
    for workers in 2 1; do
        start echo CORELANE_LISTEN=$address CORELANE_WORKERS=$workers
        expect "a start on $address" "workers $workers;" "$(cat "$work/log")"
        for second_workers in 2 1; do
            second=$(CORELANE_LISTEN=${address%:*}:$port CORELANE_WORKERS=$second_workers \
                timeout 10 "$examples/echo" 2>&1) && fail "a second server has started: $second"
            expect "a second server" "address in use" "$second"
        done
        # Enough connections to reach every listener.
        answers=$(curl -sS --noproxy '*' --max-time 20 -H 'Connection: close' -w '\n' \
            "http://127.0.0.1:$port/status/200?[1-32]")
        expect "the first serves on" 32 "$(grep -c '200 OK' <<<"$answers")"
    done
done
