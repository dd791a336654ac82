#!/bin/bash
# The service under real systemd, as docs/deployment.md describes it.
#
#     tests/guest/service.sh [PART...]
#
# Run it as root after `cargo build --all-features --bins --examples`. All of it takes about ten
# minutes on two cores. A PART is a function of service-job.sh. These can run alone:
# install_and_sandbox, reload_waits, stop_after_reloads, restart_after_reload, busy_polling and http3.
# The others build on the first. If target/released-server is a program of the last release,
# reload_waits starts from that.
set -euo pipefail
cd "$(dirname "$0")/../.."
job=$(mktemp)
trap 'rm -f "$job"' EXIT
printf '#!/bin/bash\nexec tests/guest/service-job.sh %s\n' "${*@Q}" >"$job"
released=()
[[ ! -e target/released-server ]] || released=(target/released-server)
tests/guest/run.sh --timeout 1500 "$job" tests/guest/service-job.sh deploy tests/fixtures/{check.sh,ngtcp2.sh,tls} \
    target/debug/corelane target/debug/examples/{async_service,echo,json_server} "${released[@]}"
