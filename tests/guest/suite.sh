#!/bin/bash
# Runs integration tests on Linux 6.1, the oldest kernel with the io_uring backend. Run it as root.
#
#     tests/guest/suite.sh [CARGO-TEST-ARGUMENT...]
#
# The default is `--test backends --test protocols --test operations`. It needs jq as well.
set -euo pipefail
cd "$(dirname "$0")/../.."
(($#)) || set -- --test backends --test protocols --test operations
built=$(cargo test --no-run --message-format=json-render-diagnostics "$@" |
    jq -r 'select(.profile.test and .executable).executable')
mapfile -t tests < <(xargs -d '\n' realpath --relative-to=. <<<"$built")
cargo build --examples
exec tests/guest/run.sh --timeout 1500 tests/guest/suite-job.sh \
    "${tests[@]}" target/debug/examples/{async_service,dynamic,echo,json_server}
