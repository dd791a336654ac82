#!/bin/bash
# The .deb, the .rpm, the cloud-init sample and an image from `install.sh --root`, under real systemd.
# Run it as root. It makes a release build, and needs Debian's python3-yaml besides what run.sh does.
set -euo pipefail
cd "$(dirname "$0")/../.."

rm -f target/packages/corelane[-_]*
deploy/package/build.sh 1
deploy/package/build.sh 2

# cloud-init itself would look for a cloud, so the guest gets the sample's files and commands as a script.
/usr/bin/python3 - >target/packages/cloud-init.sh <<'END'
import shlex, yaml

sample = yaml.safe_load(open("deploy/cloud-init.yaml"))
for file in sample["write_files"]:
    print(f"printf %s {shlex.quote(file['content'])} | install -D -m 644 /dev/stdin {file['path']}")
print(*sample["runcmd"], sep="\n")
END
exec tests/guest/run.sh --timeout 1500 tests/guest/packages-job.sh deploy tests/fixtures/check.sh \
    target/packages/{corelane[-_]*,cloud-init.sh} target/release/{corelane,examples/json_server}
