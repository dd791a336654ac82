#!/bin/bash
# Checks that programs written against release 0.1.0 still build. It needs jq and the git history.
#
#   tests/released.sh [api|samples]      the default is both
set -euo pipefail
cd "$(dirname "$0")/.."
source tests/common/release.sh

semver_checks_version=0.51.0
tools=$target/tools/semver-checks-$semver_checks_version
checkout=$PWD

install_semver_checks() {
    [[ ! -x $tools/bin/cargo-semver-checks ]] || return 0
    # Its own debug profile optimises every dependency, which costs far more than it saves here.
    cargo install --locked --debug --root "$tools" \
        --config 'profile.dev.package."*".opt-level=0' --config profile.dev.debug=false \
        --target-dir "$tools/build" "cargo-semver-checks@$semver_checks_version"
    rm -rf "$tools/build"
}

# features FOLDER lists each Cargo feature, and each other feature that it enables.
features() {
    cargo_in "$1" metadata --no-deps --format-version 1 | jq -r '
        .packages[] | select(.name == "corelane") | .features as $all | $all | keys[] as $name
        | $name | recurse($all[.][] | select(in($all)))
        | if . == $name then $name else "\($name) enables \(.)" end' | sort -u
}

# describe FOLDER FEATURE_FLAG FILE writes the crate's API as rustdoc's JSON.
#
# Left to do this itself, cargo-semver-checks would ignore Cargo.lock and compile every dependency
# again for each side.
describe() {
    local json=$released/out/doc/corelane.json
    rm -f "$json"
    RUSTDOC=$checkout/tests/common/unstable-rustdoc.sh cargo_in "$1" rustdoc --locked --lib "$2" -- \
        -Z unstable-options --output-format json --document-private-items --document-hidden-items \
        --cap-lints allow
    jq --compact-output "$mark_inferred_parameters" "$json" >"$3"
}

# `Router::get` and its kin take `impl InlineHandler<R>` or `impl InlineMiddleware<R>`, for the sake
# of the compiler's errors. Each trait has one `R`, so it is always inferred, and a call that was
# written for a method without type parameters names none. cargo-semver-checks only counts them, so
# this marks `R` as a parameter that no caller names, like that of an `impl Trait`.
mark_inferred_parameters='
    (.index[].inner.function.generics.params // empty
        | select(any(.name | test("^impl Inline(Handler|Middleware)<R>$")))
        | .[] | select(.name == "R") | .kind.type.is_synthetic) = true'

check_api() {
    local flag lost
    install_semver_checks
    unpack_release "$released/source"

    features "$released/source" >"$released/old.features"
    features "$checkout" >"$released/new.features"
    lost=$(comm -23 "$released/old.features" "$released/new.features")
    if [[ -n $lost ]]; then
        printf 'Cargo features of the release are gone:\n%s\n' "$lost" >&2
        exit 1
    fi

    for flag in --all-features --no-default-features; do
        echo "== the API with $flag"
        describe "$released/source" $flag "$released/old.json"
        describe "$checkout" $flag "$released/new.json"
        # By the version numbers alone, the step from 0.1 to 0.2 would be allowed to break anything.
        "$tools/bin/cargo-semver-checks" semver-checks --release-type minor \
            --baseline-rustdoc "$released/old.json" --current-rustdoc "$released/new.json"
    done
}

# Turns a copy of the release into a package that has only its examples and its documentation, and
# that depends on the checkout.
check_samples() {
    local package=$released/samples file page
    unpack_release "$package"
    cp Cargo.lock "$package"
    cd "$package"

    while read -r file; do
        sed -nE 's,^ *//[/!] ?,,p; t; s/.*//p' "$file" >"docs/${file//\//_}.md"
    done < <(grep -rlE '^ *//[/!] *```' src)
    rm -r src benches tests
    mkdir src
    for page in README.md docs/*.md; do
        echo "#[cfg(doctest)] #[doc = include_str!(\"../$page\")] mod ${page//[^A-Za-z0-9]/_} {}"
    done >src/lib.rs

    sed -i -E -e 's/^name = "corelane"$/name = "released-samples"/' \
        -e 's,^members = .*,members = ["examples/*"],' \
        -e '/^\[\[(bin|bench)\]\]$/,/^$/d' \
        -e '/^\[lints\]$/,/^$/d' \
        -e '/^cli = /,/^\[dependencies\]$/s,^([a-z0-9]+) = \[,&"corelane/\1"\, ,' \
        -e "/^\[dependencies\]$/a corelane = { path = \"$checkout\" }" Cargo.toml
    sed -i "s|path = \"../..\"|path = \"$checkout\"|" examples/*/Cargo.toml
    cd "$checkout"

    echo "== the release's examples and samples"
    cargo_in "$package" build --all-features --examples
    cargo_in "$package" test --all-features --doc
    cargo_in "$package" check --package corelane-postgres-example
}

case ${1:-both} in
api) check_api ;;
samples) check_samples ;;
both)
    check_api
    check_samples
    ;;
*)
    echo "usage: $0 [api|samples]" >&2
    exit 2
    ;;
esac
