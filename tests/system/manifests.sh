#!/bin/bash
# packages: python3-venv
# The Kubernetes manifest and the cloud-init sample, against their schemas. Neither is run here.
set -euo pipefail
# shellcheck source=tests/fixtures/check.sh
source tests/fixtures/check.sh

venv=target/tmp/kubernetes-validate
if ! $venv/bin/kubernetes-validate --help &>/dev/null; then
    python3 -m venv --clear $venv
    $venv/bin/pip install --quiet --no-compile 'kubernetes-validate==1.37.0'
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

exits 0 $venv/bin/kubernetes-validate --strict deploy/container/kubernetes.yaml
same "each object was validated" 3 "$(grep -c 'passed for resource' <<<"$output")"
sed -E 's/^( *)#([^ ])/\1\2/' deploy/container/kubernetes.yaml >"$work/http3.yaml"
same "with HTTP/3, the pod and the service have a UDP port" 2 "$(grep -c '^ *- .*protocol: UDP' "$work/http3.yaml")"
exits 0 $venv/bin/kubernetes-validate --strict "$work/http3.yaml"
sed s/readOnlyRootFilesystem/readOnlyRoot/ deploy/container/kubernetes.yaml >"$work/misspelt.yaml"
exits 1 $venv/bin/kubernetes-validate --strict "$work/misspelt.yaml"

# The package is only unpacked: once installed, it would act at this machine's next boot.
(cd "$work" && apt-get --quiet=2 -o APT::Sandbox::User=root download cloud-init && dpkg --extract ./*.deb .)
exits 0 $venv/bin/python - "$(find "$work" -name schema-cloud-config-v1.json)" <<'END'
import json, sys, jsonschema, yaml

jsonschema.validate(yaml.safe_load(open("deploy/cloud-init.yaml")), json.load(open(sys.argv[1])))
END
echo "All passed."
