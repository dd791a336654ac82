#!/bin/bash
# Builds a .deb and an .rpm for this machine's architecture, into target/packages.
#
#     deploy/package/build.sh [REVISION]
#
# REVISION follows the version in the packages' names, and is 1 by default. It needs Rust, a C
# compiler and binutils. If cargo-deb or cargo-generate-rpm is missing, it is built into target/tools.
set -euo pipefail
umask 022
cd "$(dirname "$0")/../.."

revision=${1:-1}
# Amazon Linux 2023 has this one. Cargo.toml names it too.
glibc=2.34
out=target/packages
root=$out/root
PATH=$PATH:$PWD/target/tools/bin

fail() {
    printf 'build.sh: %s\n' "$*" >&2
    exit 1
}

[[ $revision =~ ^[0-9][0-9a-z.]*$ ]] || fail "the revision is a number such as 2; usage: $0 [REVISION]"
for tool in cargo-deb@3.8.0 cargo-generate-rpm@0.21.1; do
    hash "${tool%@*}" 2>/dev/null || cargo install --locked --debug --root target/tools "$tool"
done
cargo build --release --locked --all-features --target-dir target --bin corelane --example json_server

rm -rf $root
install -Ds target/release/corelane $root/usr/bin/corelane
install -Ds target/release/examples/json_server $root/usr/bin/corelane-server
needed=$(objdump --private-headers $root/usr/bin/* | sed -n 's/.* GLIBC_\([0-9.]*\)$/\1/p' | sort -V | tail -n 1)
printf '%s\n' "$needed" $glibc | sort -CV ||
    fail "the programs need glibc $needed, not $glibc: build on Amazon Linux 2023 or Debian 12"

# put SOURCE DESTINATION: the destination is below /usr.
put() { install -D -m 644 "$1" "$root/usr/$2"; }

for unit in corelane.{service,socket} corelane-tune.{service,timer}; do
    put "deploy/$unit" "lib/systemd/system/$unit"
done
sed -i 's|/usr/local/bin/|/usr/bin/|' $root/usr/lib/systemd/system/*
install -m 755 deploy/corelane-reload $root/usr/bin/
put deploy/corelane.sysusers lib/sysusers.d/corelane.conf
put deploy/90-corelane-tune.rules lib/udev/rules.d/90-corelane-tune.rules
for file in deploy/{alerts.yaml,no-seccomp.conf}; do
    put "$file" "share/corelane/${file##*/}"
done
for file in README.md CHANGELOG.md LICENSE-* docs/*.md; do
    put "$file" "share/doc/corelane/$file"
done

manual=$out/manual
rm -rf $manual
$root/usr/bin/corelane manual $manual
gzip -9n $manual/*.1
install -D -m 644 -t $root/usr/share/man/man1 $manual/*.1.gz
put $manual/corelane.bash share/bash-completion/completions/corelane
put $manual/corelane.fish share/fish/vendor_completions.d/corelane.fish
# Debian's zsh looks in the first folder, and Amazon Linux's in the second.
put $manual/_corelane share/zsh/vendor-completions/_corelane
put $manual/_corelane share/zsh/site-functions/_corelane

cargo deb --no-build --no-strip --deb-revision "$revision" --output $out/
cargo generate-rpm --set-metadata "release = '$revision'" --output $out/
rm -r $root $manual
ls $out/*-"$revision"[._]*
