#!/bin/bash
# Installs a program that is built on corelane as corelane.service, and starts or upgrades it.
#
#     sudo deploy/install.sh [OPTION...] [PROGRAM]
#     sudo deploy/install.sh --uninstall
#
# PROGRAM       the binary to run. The default is the json_server example, built from this
#               checkout, unless another program is installed already.
# --tune        also tune the host and keep it tuned (docs/tuning.md). Each later run updates the
#               corelane command too; $CORELANE may name that binary
# --socket      let systemd hold the port, through corelane.socket
# --no-seccomp  drop the system call filter
# --no-start    install only, so that /etc/corelane/corelane.env can be edited first
# --root DIR    only write the files, below DIR, for an image that starts the service at its first
#               boot, and with --tune tunes itself then. $DESTDIR does the same.
# --uninstall   stop the service, revert the tuning of --tune, and remove every unedited file
#
# It can be run again: earlier options stay in force, and a file that you have edited is kept.
set -euo pipefail
umask 022
PATH=$PATH:/usr/local/bin:/usr/sbin:/sbin

here=$(dirname "$(readlink -f "$0")")
top=$(dirname "$here")
units=/etc/systemd/system
settings=/etc/corelane/corelane.env
server=/usr/local/bin/corelane-server
tool=/usr/local/bin/corelane
reload=/usr/local/bin/corelane-reload
drop_in=$units/corelane.service.d/no-seccomp.conf
# It holds a copy of each text file as it was installed, which is how an edit shows.
state=/var/lib/corelane-install
journal=/var/lib/corelane-tune/journal.json
apply_at_boot=/var/lib/corelane-tune/apply-at-boot
# Each unit, after the folder of the target that starts it.
links=(multi-user.target.wants/corelane{,-tune}.service sockets.target.wants/corelane.socket
    timers.target.wants/corelane-tune.timer)

say() { printf '%s\n' "$*"; }

fail() {
    printf 'install.sh: %s\n' "$*" >&2
    exit 1
}

parse_arguments() {
    program='' tune='' socket='' no_seccomp='' start=yes uninstall='' root=${DESTDIR:-}
    while (($#)); do
        case $1 in
        --tune) tune=yes ;;
        --socket) socket=yes ;;
        --no-seccomp) no_seccomp=yes ;;
        --no-start) start='' ;;
        --uninstall) uninstall=yes ;;
        --root)
            [[ -n ${2:-} ]] || fail "--root needs a folder"
            root=$2
            shift
            ;;
        -h | --help)
            sed -n '2,/^set /s/^# \?//p' "$0"
            exit
            ;;
        -*) fail "unknown option $1; see --help" ;;
        *)
            [[ -z $program ]] || fail "only one program can be installed; its arguments go in SERVER_ARGS, in $settings"
            [[ -f $1 && -x $1 ]] || fail "$1 is not an executable file"
            program=$1
            ;;
        esac
        shift
    done
    if [[ -n $root ]]; then
        root=$(realpath -m -- "$root")
    else
        ((EUID == 0)) || fail "this needs root: run it again with sudo"
        [[ -d /run/systemd/system ]] || fail "systemd is not running here; --root DIR writes the files without it"
    fi
}

is_installed() { [[ -e $root$state/files$1 ]]; }

# build CARGO-ARGUMENT...: if there is cargo. It runs as whoever called sudo, whose checkout it is.
build() {
    local as=()
    [[ $EUID != 0 || ${SUDO_USER:-root} == root ]] || as=(runuser -u "$SUDO_USER" --)
    # shellcheck disable=SC2016  # that user's shell expands them
    local run=("${as[@]}" sh -c 'PATH=$PATH:$HOME/.cargo/bin; cd "$0" && exec cargo "$@"' "$top")
    if [[ -e $top/Cargo.toml ]] && "${run[@]}" --version >/dev/null 2>&1; then
        "${run[@]}" build --release --locked --target-dir target "$@" || fail "the build failed"
    fi
}

lack() { fail "$1 is missing, and so is cargo: install Rust, or build it elsewhere and name it"; }

# put SOURCE DESTINATION: installs a text file, unless the one that is there has been edited.
put() {
    local source=$here/$1 target=$root$2 original=$root$state/files$2
    if [[ ! -e $target ]] || cmp -s "$target" "$original" || cmp -s "$target" "$source"; then
        cmp -s "$source" "$target" || install -D -m "${3:-644}" "$source" "$target"
    elif cmp -s "$source" "$original"; then
        say "kept your $2"
    else
        install -m "${3:-644}" "$source" "$target.new"
        say "kept your $2; this release's is beside it, as .new"
    fi
    install -D -m 644 "$source" "$original"
}

# put_binary SOURCE DESTINATION: by renaming, so that a running program is not touched.
put_binary() {
    install -D -m 755 -- "$1" "$root$2.new"
    mv -f "$root$2.new" "$root$2"
}

install_tool() {
    local binary=${CORELANE:-$top/target/release/corelane}
    # A build would replace a program that was built with other features.
    [[ -n ${CORELANE:-} || $program -ef $binary ]] || build --bin corelane
    if [[ -x $binary ]]; then
        put_binary "$binary" "$tool"
    elif [[ -n ${CORELANE:-} ]]; then
        fail "\$CORELANE is $binary, which is not an executable file"
    elif [[ -e $root$tool ]]; then
        say "kept $tool: there is no cargo to build a new one, and \$CORELANE names none"
    else
        lack "$binary"
    fi
}

install_files() {
    local named=$program
    if [[ -z $program && -e $root$state/own-program && -e $root$server ]]; then
        program=$root$server
    elif [[ -z $program ]]; then
        build --example json_server
        program=$top/target/release/examples/json_server
        [[ -x $program ]] || lack "$program"
    fi
    if [[ -n $tune ]] || is_installed $units/corelane-tune.service; then
        install_tool
        put corelane-tune.service $units/corelane-tune.service
        put corelane-tune.timer $units/corelane-tune.timer
        put 90-corelane-tune.rules /etc/udev/rules.d/90-corelane-tune.rules
    fi

    put corelane.service $units/corelane.service
    put corelane-reload $reload 755
    put corelane.sysusers /etc/sysusers.d/corelane.conf
    # It may come to hold secrets, and only systemd has to read it.
    put corelane.env $settings 600
    if [[ -n $socket ]] || is_installed $units/corelane.socket; then
        socket=yes
        put corelane.socket $units/corelane.socket
    fi
    if [[ -n $no_seccomp || -e $root$drop_in ]]; then
        put no-seccomp.conf "$drop_in"
    fi

    [[ -z $named ]] || touch "$root$state/own-program"
    # An upgrade that --no-start has left pending keeps its way back, until the program has run.
    if [[ -z $root && $server -ef /proc/$(property MainPID)/exe ]]; then
        rm -f "$server.old"
    fi
    if ! cmp -s -- "$program" "$root$server"; then
        [[ ! -e $root$server || -e $root$server.old || -n $root ]] || ln "$server" "$server.old"
        put_binary "$program" "$server"
    fi
}

property() { systemctl show --property="$1" --value corelane.service; }

# All that a process gets only when systemd starts it.
configuration() { { systemctl cat corelane.service && cat $settings; } | sha256sum; }

has_upgrade_handler() {
    local caught
    caught=$(awk '$1 == "SigCgt:" { print $2 }' "/proc/$(property MainPID)/status")
    ((0x$caught >> ($(kill -l USR2) - 1) & 1))
}

activate() {
    if [[ -n $socket ]] && ! systemctl is-active --quiet corelane.socket; then
        # Only a stop makes the service give up the port.
        systemctl stop corelane.service
        systemctl start corelane.socket || return
    fi
    if ! systemctl is-active --quiet corelane.service; then
        systemctl reset-failed corelane.service 2>/dev/null || true
        systemctl restart corelane.service
    elif [[ -n $retuned || $(configuration) != "$(cat $state/started-with 2>/dev/null)" ]]; then
        systemctl restart corelane.service
    elif [[ $server -ef /proc/$(property MainPID)/exe ]]; then
        say "nothing has changed"
    elif has_upgrade_handler; then
        # Unlike `systemctl reload`, this shows the cause of a failure.
        $reload corelane.service
    else
        systemctl restart corelane.service
    fi
}

# The next crash or boot must not start a program that is known to fail.
roll_back() {
    journalctl --no-pager --lines=10 --unit=corelane.service >&2 || true
    [[ -e $server.old ]] || fail "the service did not start; the end of its log is above"
    mv -f "$server.old" "$server"
    if ! systemctl is-active --quiet corelane.service; then
        systemctl reset-failed corelane.service || true
        systemctl restart corelane.service || true
    fi
    fail "the new program did not start, so the previous one is back; the service is $(property ActiveState)"
}

set_up_service() {
    systemd-sysusers /etc/sysusers.d/corelane.conf
    systemctl daemon-reload
    systemctl enable --quiet corelane.service ${socket:+corelane.socket}
    retuned=''
    if [[ -n $tune ]]; then
        # Tuning that is in place keeps the options that it was applied with.
        if [[ ! -e $journal ]]; then
            CORELANE=$tool "$here/tune.sh" apply || fail "tuning failed, and the service was left as it was"
            # A listener keeps the backlog that it was opened with.
            retuned=yes
        fi
        udevadm control --reload || true
        systemctl enable --quiet --now corelane-tune.service corelane-tune.timer
    fi
    if [[ -z $start ]]; then
        say "installed; edit $settings, and run this again to start"
        return
    fi
    activate || roll_back
    rm -f "$server.old"
    configuration >$state/started-with
    say "corelane.service: $(property StatusText)"
}

# The machine that builds an image may have no systemctl, so this makes the links of `enable`.
set_up_image() {
    local link
    for link in "${links[@]}"; do
        if is_installed "$units/${link#*/}"; then
            mkdir -p "$root$units/${link%/*}"
            ln -sf "$units/${link#*/}" "$root$units/$link"
        fi
    done
    # systemd makes new users at boot only if /usr has changed since the last one.
    touch "$root/usr"
    if [[ -n $tune && ! -e $root$journal ]]; then
        install -D -m 644 /dev/null "$root$apply_at_boot"
    fi
    say "installed below $root"
}

remove_all() {
    local file link name
    if [[ ! -d $root$state ]]; then
        say "nothing is installed"
        return
    fi
    for name in corelane.socket corelane.service corelane-tune.timer corelane-tune.service; do
        if is_installed "$units/$name" && [[ -z $root && -e $units/$name ]]; then
            systemctl disable --quiet --now "$name"
            systemctl reset-failed "$name" 2>/dev/null || true
        fi
    done
    for link in "${links[@]}"; do
        if is_installed "$units/${link#*/}"; then rm -f "$root$units/$link"; fi
    done
    if is_installed $units/corelane-tune.service; then
        if [[ -z $root && -e $journal ]]; then
            "$tool" tune revert || fail "the tuning could not be reverted, so no file was removed"
        fi
        rm -f "$root$tool" "$root$apply_at_boot"
    fi
    while IFS= read -r -d '' file; do
        if cmp -s "$root$file" "$root$state/files$file"; then
            rm "$root$file"
        elif [[ -e $root$file ]]; then
            say "kept your $file"
        fi
        rm -f "$root$file.new"
    done < <(find "$root$state/files" -type f -printf '/%P\0')
    rm -f "$root$server" "$root$server.old"
    rm -r "${root:-}${state:?}"
    rmdir "$root${drop_in%/*}" "$root${settings%/*}" 2>/dev/null || true
    [[ -n $root ]] || systemctl daemon-reload
    say "uninstalled; the user corelane stays, as do /var/lib/corelane and /var/log/corelane"
}

parse_arguments "$@"
if [[ -n $uninstall ]]; then
    remove_all
else
    install_files
    if [[ -n $root ]]; then set_up_image; else set_up_service; fi
fi
