#!/bin/bash
# Autobahn's 301 WebSocket cases without compression, against the async form and the inline form,
# on both backends.
#
# The suite needs Python 2.7 in an environment of its own, such as the one that this makes:
#   micromamba create -p /tmp/py27 -c conda-forge python=2.7 pip
# Then: tests/conformance/autobahn.sh /tmp/py27
cd "$(dirname "$0")/../.." || exit
source tests/common/servers.sh

python=${1:?name the folder of a Python 2.7 environment}/bin
[[ -x $python/wstest ]] || "$python/pip" install --quiet autobahntestsuite==25.10.1
[[ -n ${EXAMPLES:-} ]] || cargo build --all-features --example async_service --example websocket_echo

for run in {async_service,websocket_echo}-{epoll,io_uring}; do
    start "${run%-*}" CORELANE_BACKEND="${run#*-}"
    cat >"$work/spec.json" <<END
{"outdir": "$work/$run", "servers": [{"agent": "corelane", "url": "ws://127.0.0.1:$port/ws"}],
 "cases": ["*"], "exclude-cases": ["12.*", "13.*"]}
END
    "$python/wstest" -m fuzzingclient -s "$work/spec.json" >/dev/null
    # wstest exits with 0 whatever happens.
    verdicts=$(grep -E '"behavior(Close)?"' "$work/$run/index.json" | tr -d ' ",' | sort | uniq -c)
    echo "$verdicts"
    expect "the number of cases for $run" 301 "$(grep -c '"behavior"' "$work/$run/index.json")"
    if grep -vE ':(OK|NON-STRICT|INFORMATIONAL)$' <<<"$verdicts"; then
        fail "$(grep -B2 -E '"behavior(Close)?": "[^OIN]' "$work/$run/index.json")"
    fi
done
