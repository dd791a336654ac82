#!/bin/bash
# Measures a corelane service with wrk: untuned, after each tuning step, and untuned again.
# The scripts in single quotes are expanded on the other machines.
# shellcheck disable=SC2016
set -euo pipefail

profile=channels,rings,coalesce,irq,rps,xps,backlog,clocksource
profile+=,busy-poll,defer-irqs,noqueue,gro,reno,static-coalesce,ports,arp,vm
steps=$profile address='' rest=60 warm_up=5 seconds=10 connections=256 server=() clients=()

usage() {
    cat <<END
Usage: ladder.sh --server PREFIX --client PREFIX --address IP:PORT [OPTION...]

Runs wrk on the clients, with $connections connections in all and no pipelining, against the server's /json:
untuned, after each step of \`corelane tune\`, and untuned again. Each row is the middle of three runs.
It restarts corelane.service for each row, and reverts everything when it ends.

  --server PREFIX    runs a command as root on the server, such as 'ssh ubuntu@HOST sudo'
  --client PREFIX    runs a command on a client, such as 'ssh ubuntu@HOST'; may be repeated
  --address IP:PORT  the server's IPv4 address, as the clients reach it
  --steps A,B,...    the steps, in order (default: the benchmark profile's)
  --rest SECONDS     without load between rows, for an instance that only bursts (default: $rest)
  --warm-up SECONDS  before each row (default: $warm_up)
  --seconds SECONDS  of each run (default: $seconds)
END
}

die() {
    printf 'ladder.sh: %s\n' "$*" >&2
    exit 2
}

while (($#)); do
    [[ $1 != -h && $1 != --help ]] || { usage && exit; }
    case $1 in
    --server) read -ra server <<<"${2:-}" ;;
    --client) [[ ${2:-} != *[^[:space:]]* ]] || clients+=("$2") ;;
    --address) address=${2:-} ;;
    --steps) steps=${2:-} ;;
    --rest) rest=${2:-} ;;
    --warm-up) warm_up=${2:-} ;;
    --seconds) seconds=${2:-} ;;
    *) die "there is no option $1; see --help" ;;
    esac
    shift 2 || die "$1 needs a value"
done
((${#server[@]} && ${#clients[@]})) || die "--server and --client are both needed; see --help"
# These go into scripts for the other machines, so nothing else may pass.
[[ $address =~ ^[0-9]+(\.[0-9]+){3}:[0-9]+$ ]] || die "--address takes IP:PORT, such as 10.0.0.5:80"
[[ $steps =~ ^[a-z-]+(,[a-z-]+)*$ ]] || die "--steps takes names with commas between"
[[ $warm_up,$seconds =~ ^[1-9][0-9]*,[1-9][0-9]*$ ]] || die "times are whole seconds, from 1 up"
[[ $rest =~ ^[0-9]+$ ]] || die "--rest takes whole seconds"

# A script goes by standard input, so that it needs no quoting whatever the prefix is.
prelude="set -eu; PATH=\$PATH:/usr/local/bin:/usr/sbin:/sbin; ip=${address%:*}"
on_server() { "${server[@]}" sh <<<"$prelude; { $1; } </dev/null"; }
# on_client INDEX SCRIPT
on_client() {
    local client
    read -ra client <<<"${clients[$1]}"
    "${client[@]}" sh <<<"$prelude; { $2; } </dev/null"
}

needs='do command -v $tool >/dev/null || { echo "$tool is missing" >&2; exit 1; }; done'
on_server "for tool in corelane ethtool ip jq systemctl; $needs" || die "the server is not ready"
client_nics=()
for index in "${!clients[@]}"; do
    on_client "$index" "for tool in ethtool ip wrk; $needs" || die "the client '${clients[index]}' is not ready"
    client_nics+=("$(on_client "$index" 'ip -o route get $ip' | sed -n 's/.* dev \([[:alnum:]_.-]*\).*/\1/p')")
done
on_server '[ "$(id -u)" = 0 ]' || die "--server has to give root: end it with sudo"
on_server '[ ! -e /var/lib/corelane-tune/journal.json ]' ||
    die "the server is tuned already: run \`corelane tune revert\` there first"
server_nic=$(on_server 'ip -o address show to $ip' | awk '{print $2; exit}')
[[ $server_nic =~ ^[[:alnum:]_.-]+$ ]] || die "no interface of the server has ${address%:*}"

# options_for STEPS: the flags for these first steps of the ladder, whatever the tuning file says.
options_for() {
    local choice="--only $1" later=${steps#"$1"}
    # `--only` names rps, which turns it on even where the profile leaves it off, as on ENA.
    [[ $steps != "$profile" ]] || choice="--profile benchmark${later:+ --skip ${later#,}}"
    echo "--config /dev/null --nic $server_nic $choice"
}
on_server "corelane tune plan $(options_for "$steps") >/dev/null" || die "corelane cannot plan those steps"

# restart VARIABLES: a stop, so that each row has new listeners.
restart() {
    on_server "folder=/run/systemd/system/corelane.service.d
        rm -f \$folder/ladder.conf /run/corelane-ladder.env
        if [ -n '$1' ]; then
            mkdir -p \$folder
            echo '$1' >/run/corelane-ladder.env
            printf '[Service]\nEnvironmentFile=/run/corelane-ladder.env\n' >\$folder/ladder.conf
        fi
        systemctl daemon-reload
        systemctl stop corelane.service
        systemctl reset-failed corelane.service 2>/dev/null || true
        systemctl start corelane.service"
}

put_back() {
    local status=$?
    echo "Reverting." >&2
    if ! on_server 'corelane tune revert >/dev/null' || ! restart ''; then
        die "the server is not as it was: run \`corelane tune revert\` there, and restart corelane"
    fi
    exit "$status"
}
trap put_back EXIT
trap 'exit 130' INT TERM

# Prints "SIDE:COUNTER VALUE" for each limit of EC2's that the NICs count.
allowances() {
    local index pick='s/^ *\([a-z_]*\)_allowance_exceeded: */\1 /p'
    on_server "ethtool -S $server_nic || true" | sed -n "$pick" | sed 's/^/server:/'
    for index in "${!clients[@]}"; do
        on_client "$index" "ethtool -S ${client_nics[index]} || true" | sed -n "$pick" |
            sed "s/^/client$((index + 1)):/"
    done
}

# rises BEFORE AFTER
rises() {
    [[ -n $2 ]] || { echo "not counted" && return; }
    printf '%s\n--\n%s\n' "$1" "$2" | awk '
        $1 == "--" { after = 1; next }
        !after { before[$1] = $2; next }
        $2 > before[$1] { risen = risen sprintf(" %s+%.0f", $1, $2 - before[$1]) }
        END { print risen ? substr(risen, 2) : "none" }'
}

# run_wrk INDEX SECONDS: one client's share of the connections. wrk gives each thread equally many,
# and drops the rest.
run_wrk() {
    local share=$(((connections + $1) / ${#clients[@]}))
    on_client "$1" "threads=\$(nproc)
        until [ \$(($share % threads)) = 0 ]; do threads=\$((threads - 1)); done
        wrk --threads \$threads --connections $share --duration $2 --latency http://$address/json"
}

# load SECONDS: prints "RATE P50 P99 ERRORS", with the latencies of the slowest client.
load() {
    local index
    {
        # The clients run at once, and echo keeps their lines whole.
        for index in "${!clients[@]}"; do { report=$(run_wrk "$index" "$1") && echo "$report"; } & done
        wait
    } | awk -v clients=${#clients[@]} '
        function micros(time) { return time * (time ~ /us/ ? 1 : time ~ /ms/ ? 1e3 : 1e6) }
        $1 == "50%" && micros($2) >= micros(p50) { p50 = $2 }
        $1 == "99%" && micros($2) >= micros(p99) { p99 = $2 }
        /Non-2xx/ { errors += $NF }
        /Socket errors/ { errors += $4 + $6 + $8 + $10 }
        $1 == "Requests/sec:" && $2 >= 1 { rate += $2; answered++ }
        END { if (answered < clients) exit 1; printf "%.0f %s %s %.0f\n", rate, p50, p99, errors }' ||
        die "wrk got no answer from $address"
}

row() { printf '%-17s %8s %11s %8s %8s %9s %9s %7s  %s\n' "$@"; }
gain() { awk -v now="$1" -v old="$2" 'BEGIN { printf "%+.1f%%", (now / old - 1) * 100 }'; }

first='' previous='' faults=0
# measure NAME CHANGES
measure() {
    local before after runs='' rate p50 p99 errors
    [[ -z $first ]] || sleep "$rest"
    load "$warm_up" >/dev/null
    before=$(allowances)
    for _ in 1 2 3; do
        runs+=$(load "$seconds")$'\n'
    done
    after=$(allowances)
    read -r rate p50 p99 _ < <(printf %s "$runs" | sort -n | sed -n 2p)
    errors=$(awk '{ sum += $4 } END { printf "%.0f", sum }' <<<"$runs")
    ((errors == 0)) || faults=1
    : "${first:=$rate}" "${previous:=$rate}"
    row "$1" "$2" "$rate" "$(gain "$rate" "$previous")" "$(gain "$rate" "$first")" \
        "$p50" "$p99" "$errors" "$(rises "$before" "$after")"
    previous=$rate
}

row step changes requests/s gain total p50 p99 errors "allowances exceeded"
restart ''
measure untuned -
taken=''
for step in ${steps//,/ }; do
    taken+=${taken:+,}$step
    options=$(options_for "$taken")
    if said=$(on_server "corelane tune apply $options 2>&1"); then
        changes=$(sed -n 's/^\([0-9]*\) changed,.*/\1/p' <<<"$said")
    else
        echo "$said" >&2
        changes=failed faults=1
    fi
    # The plan says which variables suit the host now, such as CORELANE_BUSY_POLL.
    variables=$(on_server "corelane tune plan $options --format json |
        jq -r '.environment | to_entries[] | .key + \"=\" + .value'")
    restart "$variables"
    measure "+ $step" "$changes"
done
# If this row differs from the first, something other than tuning has changed, such as burst credits.
said=$(on_server 'corelane tune revert 2>&1') || die "the tuning could not be reverted: $said"
restart ''
measure "untuned again" -
((faults == 0))
