#!/bin/bash
# Fuzzes targets one after another, each for SECONDS, and prints the CPU time that each got.
#
#   tests/fuzz/run.sh SECONDS [TARGET...]
#
# It needs a nightly compiler and cargo-fuzz. What it learns stays in corpus/ for the next run,
# and an input that fails goes to artifacts/.
set -euo pipefail

seconds=${1:?usage: tests/fuzz/run.sh SECONDS [TARGET...]}
shift
cd "$(dirname "$0")"
targets=("$@")
[ $# -gt 0 ] || mapfile -t targets < <(cargo +nightly fuzz list --fuzz-dir .)

binaries=${CARGO_TARGET_DIR:-target}/$(rustc +nightly --print host-tuple)/release
for target in "${targets[@]}"; do
    cargo +nightly fuzz build --fuzz-dir . --debug-assertions -O --codegen-units 16 "$target"
    mkdir -p "corpus/$target" "artifacts/$target"
    TIMEFORMAT="$target: %U s user, %S s system"
    # The imaginary host lives as long as the process, so it would count as a leak.
    [ "$target" = host ] && leaks=0 || leaks=1
    time ASAN_OPTIONS=detect_leaks=$leaks:detect_odr_violation=0 "$binaries/$target" \
        "corpus/$target" "seeds/$target" -dict=http.dict -max_total_time="$seconds" -timeout=60 \
        -artifact_prefix="artifacts/$target/" -verbosity=0 -print_final_stats=1
done
