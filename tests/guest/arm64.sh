#!/bin/bash
# Runs integration tests on aarch64, in an emulated guest with Debian 12's Linux 6.1.
#
#     tests/guest/arm64.sh [CARGO-TEST-ARGUMENT...]
#
# The default is the suites of the backends, HTTP/1.1, HTTP/2 and WebSocket, without TLS. It needs root,
# `rustup target add aarch64-unknown-linux-gnu`, and the Debian packages qemu-system-arm, mmdebstrap,
# gcc-aarch64-linux-gnu, libc6-dev-arm64-cross, cpio and jq. The guest has no NIC, and runs from memory.
# $GUEST_CACHE and $GUEST_MIRROR are as for image.sh.
# Emulation says nothing about speed, and on x86-64 it does not reorder memory as a real Arm CPU may.
set -euo pipefail
cd "$(dirname "$0")/../.."
(($#)) || set -- --features http2,websocket --test backends --test protocols

target=aarch64-unknown-linux-gnu
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
built=$(cargo test --no-run --target $target --message-format=json-render-diagnostics "$@" |
    jq -r 'select(.profile.test and .executable).executable')
mapfile -t tests <<<"$built"
cargo build --target $target --features http2,websocket --example async_service

# The packages are only unpacked, so no aarch64 program has to run on this machine.
packages=${GUEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/corelane-guest}/arm64
if [[ ! -d $packages ]]; then
    rm -rf "$packages.new"
    mkdir -p "${packages%/*}"
    mmdebstrap --quiet --variant=extract --architectures=arm64 --skip=check/qemu \
        --include=linux-image-cloud-arm64,busybox-static,libc6,libgcc-s1,perl-base \
        bookworm "$packages.new" ${GUEST_MIRROR:+"$GUEST_MIRROR"}
    mv "$packages.new" "$packages"
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/root/{bin,dev,examples,lib,proc,sys,tests,tmp}
cp "$packages"/{bin/busybox,usr/bin/perl} "$work/root/bin/"
cp -L "$packages"/lib/aarch64-linux-gnu/{ld-linux-aarch64.so.1,libc.so.6,libm.so.6,libgcc_s.so.1,libcrypt.so.1} \
    "$work/root/lib/"
for test in "${tests[@]}"; do
    aarch64-linux-gnu-strip --strip-debug -o "$work/root/tests/${test##*/}" "$test"
done
aarch64-linux-gnu-strip --strip-debug -o "$work/root/examples/async_service" \
    "${CARGO_TARGET_DIR:-target}/$target/debug/examples/async_service"
cat >"$work/root/init" <<'END'
#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
ip link set lo up
ulimit -n 65536
uname -rm
status=0
for test in /tests/*; do
    # With CI set, a test that cannot run fails.
    CI=true "$test" --test-threads=2 --color=never || status=1
done
echo "guest status $status"
poweroff -f
END
chmod +x "$work/root/init"
(cd "$work/root" && find . | cpio --quiet --create --format=newc) >"$work/initrd"

timeout --foreground 1500 qemu-system-aarch64 \
    -accel tcg,thread=multi -machine virt -cpu neoverse-n1 -smp 2 -m 2048 \
    -nodefaults -display none -no-reboot -serial stdio \
    -kernel "$packages"/boot/vmlinuz-* -initrd "$work/initrd" \
    -append "console=ttyAMA0 panic=-1 quiet" </dev/null | tee "$work/console"
grep -q '^guest status 0' "$work/console"
