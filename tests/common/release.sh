# shellcheck shell=bash
# For scripts that need release 0.1.0, from the top of the checkout. Source it.

release_commit=f4f91a7ae94bb5abc83cf82eda1872b9273459b4
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
released=$target/released

if ! git cat-file -e "$release_commit^{commit}" 2>/dev/null; then
    echo "release 0.1.0 (commit $release_commit) is not in this checkout's history;" \
        "in a shallow clone, run 'git fetch --unshallow'" >&2
    exit 1
fi

# unpack_release FOLDER replaces that folder with the release's files.
unpack_release() {
    rm -rf "$1"
    mkdir -p "$1"
    # With the commit's own times, Cargo would take any earlier build of a version 0.1.0 for fresh.
    git archive "$release_commit" | tar -x --touch --no-same-owner -C "$1"
}

# cargo_in FOLDER ARGUMENT... shares the checkout's compiled dependencies, but puts its own programs
# and pages in $released/out, where they cannot replace the checkout's.
cargo_in() {
    (cd "$1" && CARGO_BUILD_BUILD_DIR=$target CARGO_TARGET_DIR=$released/out cargo "${@:2}")
}
