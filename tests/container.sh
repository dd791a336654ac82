#!/bin/bash
# Builds the Containerfile, and runs the image with the Kubernetes manifest's settings.
#
# It needs root, and Debian's buildah, mmdebstrap, iproute2, ngtcp2-client, python3-yaml, curl and jq.
# It pulls no image: mmdebstrap makes the two bases, and the build borrows this machine's Rust and target folder.
# buildah runs the image in a chroot, which needs no cgroups.
# $GUEST_CACHE and $GUEST_MIRROR are as for tests/guest/image.sh.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tests/fixtures/check.sh
source tests/fixtures/check.sh
# shellcheck source=tests/fixtures/ngtcp2.sh
source tests/fixtures/ngtcp2.sh

cache=${GUEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/corelane-guest}
if [[ ${1:-} != inside ]]; then
    ((EUID == 0)) || fail "this needs root, to make namespaces"
    mkdir -p "$cache" target
    for base in run:libgcc-s1 build:gcc,libc6-dev; do
        tar=$cache/container-${base%:*}.tar
        [[ ! -e $tar ]] || continue
        mmdebstrap --quiet --variant=minbase --format=tar --include="${base#*:}" \
            bookworm "$tar.new" ${GUEST_MIRROR:+"$GUEST_MIRROR"}
        mv "$tar.new" "$tar"
    done
    cargo fetch --locked
    # When this shell ends as PID 1, all that it has started ends too.
    exec unshare --net --mount-proc --pid --fork --kill-child tests/container.sh inside
fi
(($$ == 1)) || fail "this is not a PID namespace of its own"
ip link set lo up
work=/run/corelane-container
mount -t tmpfs tmpfs /run
mkdir $work
buildah() { command buildah --root $work/store --runroot $work/state "$@"; }

# import_base NAME VARIABLE=VALUE...
import_base() {
    local container variables=("${@:2}")
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$cache/container-$1.tar" /
    buildah config "${variables[@]/#/--env=}" "$container"
    buildah commit --quiet --rm "$container" "localhost/$1"
}

echo "# the build"
rust=$(rustc --print sysroot) crates=${CARGO_HOME:-$HOME/.cargo}
settings=("PATH=$rust/bin:/usr/bin:/bin" "CARGO_HOME=$crates" CARGO_NET_OFFLINE=true)
# With this machine's profile, the build finds the dependencies ready in the target folder.
for name in "${!CARGO_PROFILE_@}"; do settings+=("$name=${!name}"); done
import_base build "${settings[@]}"
import_base run PATH=/usr/local/bin:/usr/bin:/bin
buildah build --isolation chroot --pull-never --file deploy/container/Containerfile --tag corelane \
    --build-arg BUILD_IMAGE=localhost/build --build-arg BASE_IMAGE=localhost/run \
    --volume "$rust:$rust:ro" --volume "$crates:$crates" --volume "$PWD/target:/src/target" .

pod=$(/usr/bin/python3 -c 'import json, sys, yaml; print(json.dumps(next(yaml.safe_load_all(sys.stdin))))' \
    <deploy/container/kubernetes.yaml | jq .spec.template.spec)
user=$(jq .securityContext.runAsUser <<<"$pod")
mapfile -t variables < <(jq -r '.containers[0].env[] | "--env=\(.name)=\(.value)"' <<<"$pod")
get() { curl --silent --fail --noproxy '*' --max-time 20 "http://127.0.0.1:$1"; }

# probe KIND: asks for what that probe of the manifest does.
probe() {
    get "$(jq -r --arg kind "$1Probe" '.containers[0] | .[$kind].httpGet as $get
        | "\(.ports[] | select(.name == $get.port).containerPort)\($get.path)"' <<<"$pod")"
}
not_ready() { ! probe readiness; }

# start PROFILE COMMAND...: on this script's own network. An empty seccomp profile is the runtime's.
start() {
    container=$(buildah from --pull-never --cap-drop all ${1:+--security-opt "seccomp=$1"} corelane)
    buildah run --isolation chroot "${variables[@]}" "$container" -- "${@:2}" </dev/null &>$work/log &
    runner=$!
    (soon "it is ready" 60 probe readiness) || fail "$(<$work/log)"
    server=$(ss -Hltnp | sed -n '1s/.*pid=\([0-9]*\).*/\1/p')
}

ends() {
    wait "$runner" || fail "it ended with $?: $(<$work/log)"
    same "it ends in good order, and has written no file" "" "$(find "$(buildah mount "$container")" -uid "$user")"
}

stop() {
    kill -TERM "$server"
    ends
}

default=$(buildah inspect --type image corelane | jq -r '.OCIv1.config.Cmd[0]')
# With this profile, a call that is not listed kills the server instead of failing unseen.
jq '.defaultAction = "SCMP_ACT_KILL_PROCESS" | del(.defaultErrnoRet)' deploy/container/seccomp.json >$work/strict.json

echo "# the manifest's settings"
start "$PWD/deploy/container/seccomp.json" "$default"
soon "the profile allows io_uring" 10 grep "backend io_uring" $work/log
same "it serves" '{"message":"Hello, World!"}' "$(get 8080/json)"
exits 0 probe liveness
same "as the manifest's user, without a capability, and filtered" \
    "$user 0000000000000000 2" \
    "$(awk '/^(Uid|CapEff|Seccomp):/ { print $2 }' "/proc/$server/status" | xargs)"
kill -TERM "$server"
soon "after SIGTERM it is not ready" 5 not_ready
exits 0 get 8080/json
ends

echo "# the profile lists every call that the programs make"
quick=(--env CORELANE_SHUTDOWN_DELAY=0s)
for backend in io_uring epoll; do
    variables=("${quick[@]}" --env CORELANE_BACKEND="$backend" --env CORELANE_ACCESS_LOG=stdout --env CORELANE_BUSY_POLL=1us)
    start $work/strict.json "$default"
    exits 0 get 8080/json
    exits 0 get 9090/metrics
    stop
    start $work/strict.json corelane serve --list /usr
    has "it lists a folder" corelane-server "$(get 8080/local/bin/)"
    exits 0 cmp <(get 8080/local/bin/corelane) "$(buildah mount "$container")/usr/local/bin/corelane"
    stop
    variables+=(--volume "$PWD/tests/fixtures/tls:/tls:ro" --env CORELANE_HTTP3=on
        --env CORELANE_TLS_CERT=/tls/ec.pem --env CORELANE_TLS_KEY=/tls/ec-key.pem)
    start $work/strict.json "$default"
    same "it serves HTTP/3" '{"message":"Hello, World!"}' "$(h3 127.0.0.1 8080 /json)"
    exits 0 get 9090/metrics
    stop
done

echo "# the runtime's own profile"
variables=("${quick[@]}")
start '' "$default"
soon "it falls back to epoll" 10 grep "backend epoll" $work/log
exits 0 get 8080/json
stop
echo "All passed."
