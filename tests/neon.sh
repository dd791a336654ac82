#!/bin/bash
# Tests the NEON form of the vector parser on an x86-64 machine, under qemu-user.
#
# It needs `rustup target add aarch64-unknown-linux-gnu`, and Debian's qemu-user and
# gcc-aarch64-linux-gnu. On an aarch64 machine the usual tests cover the same.
set -euo pipefail
cd "$(dirname "$0")/.."

export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L /usr/aarch64-linux-gnu"
cargo test --target aarch64-unknown-linux-gnu --no-default-features --lib --test properties "$@" \
    -- sys::scan sys::header_value heads::
