#!/bin/bash
# packages: ethtool iproute2 jq python3-venv shellcheck wrk
# The EC2 template and the ladder, without EC2. The ladder runs between two network namespaces, with
# only steps that a namespace confines, and with stand-ins for systemctl and ENA's counters.
set -euo pipefail
# shellcheck source=tests/fixtures/check.sh
source tests/fixtures/check.sh

if [[ ${1:-} != inside ]]; then
    ((EUID == 0)) || fail "this needs root, to make namespaces"
    venv=target/tmp/cfn-lint
    if ! $venv/bin/cfn-lint --version &>/dev/null; then
        python3 -m venv --clear $venv
        $venv/bin/pip install --quiet --no-compile 'cfn-lint==1.64.0'
    fi
    exits 0 $venv/bin/cfn-lint deploy/aws/stack.yaml

    boot=$(mktemp -d)
    $venv/bin/python - "$boot" <<'END'
import pathlib, re, sys
from cfnlint.decode import cfn_yaml

resources = cfn_yaml.load("deploy/aws/stack.yaml")["Resources"]
for name in ("Server", "Client"):
    script = resources[name]["Properties"]["UserData"]["Fn::Base64"]["Fn::Sub"]
    pathlib.Path(sys.argv[1], name).write_text(re.sub(r"\$\{\w+\}", "1", script))
END
    exits 0 shellcheck -x deploy/aws/ladder.sh tests/system/aws.sh "$boot"/{Server,Client}
    rm -r "$boot"
    exec unshare --net --mount "$0" inside
fi

[[ $(ip -o link show up) == '' ]] || fail "this is not a fresh network namespace"
mount -t sysfs sysfs /sys
mount -t tmpfs -o mode=755 tmpfs /var/lib
mount -t tmpfs -o mode=755 tmpfs /run
ip netns add client
client='nsenter --net=/run/netns/client'
ip link set lo up
ip link add lane numrxqueues 4 numtxqueues 4 type veth peer name lane netns client
ip address add 10.0.0.1/24 dev lane
ip link set lane up
$client ip address add 10.0.0.2/24 dev lane
$client ip link set lane up
soon "the link is up" 10 grep -qx up /sys/class/net/lane/operstate

mkdir /run/bin /run/ena /run/canned /run/steady /run/dry
install target/debug/corelane target/debug/examples/json_server /run/bin/
PATH=/run/bin:$PATH
trap '[[ ! -e /run/pid ]] || kill -KILL "$(</run/pid)"' EXIT

cat >/run/bin/systemctl <<'END'
#!/bin/bash
case $1 in
stop)
    [[ ! -e /run/pid ]] || { kill -KILL "$(</run/pid)" && rm /run/pid; }
    until [[ -z $(ss -Hltn) ]]; do sleep 0.05; done
    ;;
start)
    file=$(sed -n 's/^EnvironmentFile=//p' /run/systemd/system/corelane.service.d/* 2>/dev/null)
    variables=$(cat "${file:-/dev/null}")
    echo start: $variables >>/run/starts
    env CORELANE_LISTEN=10.0.0.1:80 $variables json_server &>/run/server.log &
    echo $! >/run/pid
    until [[ -n $(ss -Hltn) ]]; do kill -0 $! && sleep 0.05 || exit 1; done
    ;;
esac
END
# Each reading finds five more packets over the allowance.
cat >/run/ena/ethtool <<END
#!/bin/bash
[[ \$1 == -S ]] || exec $(command -v ethtool) "\$@"
echo >>/run/readings
echo "     bw_in_allowance_exceeded: 7"
echo "     pps_allowance_exceeded: \$((5 * \$(wc -l </run/readings)))"
END
# A warm-up and three runs, again and again. The second row's last run has errors.
cat >/run/canned/wrk <<'END'
#!/bin/bash
echo "$*" >>/run/calls
call=$(wc -l </run/calls) rates=(- 9 300 100 200 9 250 900 300 9 180 170 190)
printf '     50%%  %sus\n     99%%  1.00ms\n' "$call"
((call != 8)) || printf '  Socket errors: connect 0, read 1, write 0, timeout 2\n  Non-2xx or 3xx responses: 4\n'
echo "Requests/sec: ${rates[call]:-0}.00"
END
# A client of 48 CPUs, whose figures are in its environment.
cat >/run/steady/wrk <<'END'
#!/bin/bash
echo "$*" >>/run/steady/calls
printf '     50%%  %s\n     99%%  %s\nRequests/sec: %s.00\n' "$P50" "$P99" "$RATE"
END
printf '#!/bin/sh\necho 48\n' >/run/steady/nproc
# It notes the flags of `apply`, and changes nothing.
cat >/run/dry/corelane <<'END'
#!/bin/bash
[[ $2 == apply ]] || exec /run/bin/corelane "$@"
echo "${*:3}" >>/run/dry/calls
echo "0 changed,"
END
chmod +x /run/bin/systemctl /run/ena/ethtool /run/canned/wrk /run/steady/* /run/dry/corelane

ladder_of() { deploy/aws/ladder.sh --server env --address 10.0.0.1:80 --rest 0 "$@"; }
ladder() { ladder_of --client "$client" "$@"; }
state() {
    ls /sys/class/net/lane/queues /var/lib
    cat /sys/class/net/lane/{napi_defer_hard_irqs,gro_flush_timeout} /proc/sys/net/core/somaxconn
    find /run/systemd /run/corelane-ladder.env -type f 2>/dev/null || true
}
before=$(state)

echo "# Real load, after each real step"
exits 0 ladder --client "$client" --steps channels,backlog,defer-irqs --rest 1 --warm-up 1 --seconds 1
echo "$output"
for step in 'untuned +-' '\+ channels +[0-9]+' '\+ backlog +[0-9]+' '\+ defer-irqs +[1-9]' 'untuned again +-'; do
    grep -Eq "^$step +[1-9][0-9]* .* 0  not counted$" <<<"$output" || fail "no row matches $step"
done
has "the server got the plan's variables" CORELANE_BUSY_POLL=1us "$(tail -n 3 /run/starts)"
same "its last row and its end are without them" "start: start:" "$(tail -n 2 /run/starts | xargs)"
same "everything is put back" "$before" "$(state)"

echo "# The arithmetic, on known figures"
canned=(--server "env PATH=/run/ena:$PATH" --client "$client env PATH=/run/canned:$PATH")
exits 1 ladder_of "${canned[@]}" --steps backlog
rows=$(tr -s ' ' <<<"$output")
has "a row is the middle run" "untuned - 200 +0.0% +0.0% 4us 1.00ms 0 server:pps+5" "$rows"
has "errors of any run count" " 300 +50.0% +50.0% 8us 1.00ms 7 server:pps+5" "$rows"
has "the first row is repeated" "untuned again - 180 -40.0% -10.0% 10us" "$rows"
has "wrk has 256 connections" "--connections 256 --duration 10 " "$(</run/calls)"

steady="$client env PATH=/run/steady:/run/ena:$PATH"
two=(--client "$steady RATE=100 P50=900.00us P99=1.10s" --client "$steady RATE=50 P50=1.20ms P99=30.00ms")
exits 0 ladder_of "${two[@]}" --steps backlog
has "clients' rates add up, and the worst latencies count" \
    "untuned - 150 +0.0% +0.0% 1.20ms 1.10s 0 client1:pps+10 client2:pps+10" "$(tr -s ' ' <<<"$output")"
has "they share the connections" "--threads 32 --connections 128 " "$(</run/steady/calls)"
exits 2 ladder_of "${two[@]}" --client "$steady RATE=0 P50=0us P99=0us" --steps backlog
has "one client without answers is a failure" "wrk got no answer" "$output"

echo "# The default steps are the profile's"
exits 0 ladder_of --server "env PATH=/run/dry:$PATH" "${two[@]}"
same "no row names rps" "" "$(grep -e --only -e --with /run/dry/calls)"
has "a row leaves out the later steps" "--skip vm" "$(tail -n 2 /run/dry/calls)"
same "the last has them all" "--config /dev/null --nic lane --profile benchmark" "$(tail -n 1 /run/dry/calls)"

echo "# A failure puts the host back"
# Four calls are left, so the runs after the step get nothing.
sed -i 9,12d /run/calls
exits 2 ladder_of "${canned[@]}" --steps defer-irqs
has "it names the cause" "wrk got no answer" "$output"
has "it had tuned" CORELANE_BUSY_POLL "$(tail -n 2 /run/starts)"
same "everything is put back" "$before" "$(state)"

echo "# Mistakes are refused before anything changes"
starts=$(</run/starts)
exits 2 ladder --steps backlog,nonsense
has "a wrong step" nonsense "$output"
exits 2 ladder --steps 'backlog; true'
exits 2 ladder --steps backlog --address 10.0.0.2:80
has "an address that is not the server's" "no interface of the server" "$output"
exits 0 corelane tune apply --nic lane --only backlog
exits 2 ladder --steps backlog
has "a tuned host" "tuned already" "$output"
exits 0 corelane tune check
same "the server was left alone" "$starts" "$(</run/starts)"
echo "All passed."
