#!/bin/bash
# Builds the Containerfile, and runs the image with the Kubernetes manifest's settings.
#
# It needs root, and Debian's podman, crun, mmdebstrap, python3-yaml, curl and jq. It pulls no image:
# mmdebstrap makes the two bases, and the build borrows this machine's Rust and target folder.
# $GUEST_CACHE and $GUEST_MIRROR are as for tests/guest/image.sh.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tests/fixtures/check.sh
source tests/fixtures/check.sh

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
podman() {
    command podman --root $work/store --runroot $work/state --runtime "${RUNTIME:-crun}" \
        --cgroup-manager cgroupfs --events-backend none "$@"
}

echo "# the build"
rust=$(rustc --print sysroot) crates=${CARGO_HOME:-$HOME/.cargo}
settings=("PATH=$rust/bin:/usr/bin:/bin" "CARGO_HOME=$crates" CARGO_NET_OFFLINE=true)
# With this machine's profile, the build finds the dependencies ready in the target folder.
for name in "${!CARGO_PROFILE_@}"; do settings+=("$name=${!name}"); done
podman import --quiet "${settings[@]/#/--change=ENV }" "$cache/container-build.tar" localhost/build
podman import --quiet "$cache/container-run.tar" localhost/run
podman build --isolation chroot --pull-never --file deploy/container/Containerfile --tag corelane \
    --build-arg BUILD_IMAGE=localhost/build --build-arg BASE_IMAGE=localhost/run \
    --volume "$rust:$rust:ro" --volume "$crates:$crates" --volume "$PWD/target:/src/target" .

pod=$(/usr/bin/python3 -c 'import json, sys, yaml; print(json.dumps(next(yaml.safe_load_all(sys.stdin))))' \
    <deploy/container/kubernetes.yaml | jq .spec.template.spec)
mapfile -t variables < <(jq -r '.containers[0].env[] | "--env=\(.name)=\(.value)"' <<<"$pod")
get() { curl --silent --fail --noproxy '*' --max-time 20 "http://127.0.0.1:$1"; }
logs() { podman logs server 2>&1; }

# probe KIND: asks for what that probe of the manifest does.
probe() {
    get "$(jq -r --arg kind "$1Probe" '.containers[0] | .[$kind].httpGet as $get
        | "\(.ports[] | select(.name == $get.port).containerPort)\($get.path)"' <<<"$pod")"
}
not_ready() { ! probe readiness; }

# start PODMAN-ARGUMENT...: the network is this script's own.
start() {
    podman run --detach --replace --name server --network host --cgroups disabled --log-driver k8s-file \
        --ulimit host --read-only --read-only-tmpfs=false --cap-drop all --security-opt no-new-privileges \
        "${variables[@]}" "$@" >/dev/null
    soon "it is ready" 30 probe readiness
}

stop() {
    podman kill --signal TERM server >/dev/null
    same "SIGTERM ends it in good order" 0 "$(podman wait server)"
}

# With this profile, a call that is not listed kills the server instead of failing unseen.
jq '.defaultAction = "SCMP_ACT_KILL_PROCESS" | del(.defaultErrnoRet)' deploy/container/seccomp.json >$work/strict.json

echo "# the manifest's settings"
start --security-opt seccomp=deploy/container/seccomp.json corelane
has "the profile allows io_uring" "backend io_uring" "$(logs)"
same "it serves" '{"message":"Hello, World!"}' "$(get 8080/json)"
exits 0 probe liveness
same "as the manifest's user, without a capability, and filtered" \
    "$(jq .securityContext.runAsUser <<<"$pod") 0000000000000000 2" \
    "$(awk '/^(Uid|CapEff|Seccomp):/ { print $2 }' "/proc/$(podman inspect --format '{{.State.Pid}}' server)/status" | xargs)"
podman kill --signal TERM server >/dev/null
soon "after SIGTERM it is not ready" 5 not_ready
exits 0 get 8080/json
same "and then ends in good order" 0 "$(podman wait server)"

echo "# the profile lists every call that the programs make"
quick=(--env CORELANE_SHUTDOWN_DELAY=0s)
for backend in io_uring epoll; do
    strict=("${quick[@]}" --env CORELANE_BACKEND="$backend" --security-opt seccomp="$work/strict.json")
    start "${strict[@]}" --env CORELANE_ACCESS_LOG=stdout --env CORELANE_BUSY_POLL=1us corelane
    exits 0 get 8080/json
    exits 0 get 9090/metrics
    stop
    start "${strict[@]}" corelane corelane serve --list /usr
    has "it lists a folder" corelane-server "$(get 8080/local/bin/)"
    exits 0 cmp <(get 8080/local/bin/corelane) <(podman cp server:/usr/local/bin/corelane - | tar -xO)
    stop
done

echo "# the runtime's own profile"
start "${quick[@]}" corelane
has "it falls back to epoll" "backend epoll" "$(logs)"
exits 0 get 8080/json
stop
echo "All passed."
