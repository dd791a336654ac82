#!/bin/bash
# The long forms of the reliability tests. docs/reliability.md says what each one shows.
#
#   tests/long.sh [simulation] [properties] [pressure] [mixed] [soak] [sanitizer] [fuzz]
#
# With no argument it runs them all, which takes about two hours. The last two need a nightly
# compiler, and fuzz needs cargo-fuzz.
set -euo pipefail
cd "$(dirname "$0")/.."

# Optimised, with overflow checks and debug assertions still on.
optimised() {
    cargo test --all-features --config profile.dev.package.corelane.opt-level=2 "$@"
}

[ $# -gt 0 ] || set -- simulation properties pressure mixed soak sanitizer fuzz
for part in "$@"; do
    echo "== $part"
    case $part in
    simulation)
        SIM_SEEDS=${SIM_SEEDS:-100000} optimised --lib simulation -- --nocapture
        ;;
    properties)
        PROPTEST_CASES=${PROPTEST_CASES:-6000} optimised --test properties
        PROPTEST_CASES=${PROPTEST_CASES:-100000} optimised --features serde_json/arbitrary_precision --lib json::
        ;;
    pressure)
        PRESSURE_FULL=1 optimised --test pressure -- --nocapture --test-threads 1 --skip soak
        ;;
    mixed)
        cargo build --release --all-features --bin corelane --example chat
        cargo build --release --package corelane-api-example
        PROGRAMS=$(realpath "${CARGO_TARGET_DIR:-target}/release") \
            optimised --test pressure mixed -- --ignored --nocapture
        ;;
    soak)
        PRESSURE_FULL=1 optimised --test pressure soak -- --nocapture --test-threads 2
        ;;
    sanitizer)
        RUSTFLAGS=-Zsanitizer=address cargo +nightly test --no-default-features --features tokio \
            --target "$(rustc +nightly --print host-tuple)" --test backends
        ;;
    fuzz)
        tests/fuzz/run.sh 600
        ;;
    *)
        echo "there is no part named $part: the top of $0 lists them" >&2
        exit 2
        ;;
    esac
done
