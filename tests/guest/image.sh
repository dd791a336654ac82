#!/bin/bash
# Builds the guest that run.sh boots: Debian 12 with systemd 252 and Linux 6.1.
#
#     tests/guest/image.sh
#
# Prints the folder that holds root.img, vmlinuz and initrd.img. The folder is kept, and built again
# only when this script or the files that it installs change. Needs root and mmdebstrap.
#
#     GUEST_CACHE    where images are kept (default: ~/.cache/corelane-guest)
#     GUEST_MIRROR   a Debian mirror (default: mmdebstrap's)
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
packages=systemd,systemd-sysv,udev,dbus,kmod,linux-image-cloud-amd64,procps,iproute2,ethtool,curl
packages+=,jq,irqbalance,auditd,iptables,rpm,wrk,ngtcp2-client

cache=${GUEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/corelane-guest}
image=$cache/$(cat "$here"/{image.sh,guest-job,guest-job.service} | sha256sum | cut -c1-12)
mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9

if [[ ! -d $image ]]; then
    echo "guest: building $image, which takes a few minutes" >&2
    work=$(mktemp -d "$cache/build.XXXXXX")
    trap 'rm -rf --one-file-system "$work"' EXIT
    tree=$work/tree
    mmdebstrap --quiet --variant=minbase --architectures=amd64 --include="$packages" \
        bookworm "$tree" ${GUEST_MIRROR:+"$GUEST_MIRROR"} >&2

    install -m 755 "$here/guest-job" "$tree/usr/local/sbin/"
    install -m 644 "$here/guest-job.service" "$tree/etc/systemd/system/"
    echo guest >"$tree/etc/hostname"
    echo '127.0.0.1 localhost guest' >"$tree/etc/hosts"
    : >"$tree/etc/resolv.conf"
    mkdir "$tree/job" "$work/image"
    # On a busy machine, udev takes longer to announce the disk than systemd would wait.
    echo '/dev/vdb /job ext4 x-systemd.device-timeout=0 0 0' >"$tree/etc/fstab"
    printf '%s\n' '[Match]' 'Driver=virtio_net' '[Network]' 'Address=192.0.2.2/24' \
        'LinkLocalAddressing=no' >"$tree/etc/systemd/network/10-guest.network"
    {
        systemctl --root="$tree" enable guest-job.service systemd-networkd.service
        # A job starts these if it wants them.
        systemctl --root="$tree" disable irqbalance.service auditd.service
        systemctl --root="$tree" mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer \
            e2scrub_all.timer e2scrub_reap.service fstrim.timer systemd-timesyncd.service \
            getty.target serial-getty@ttyS0.service
    } >/dev/null 2>&1

    mv "$tree"/boot/vmlinuz-* "$work/image/vmlinuz"
    mv "$tree"/boot/initrd.img-* "$work/image/initrd.img"
    mke2fs -q -t ext4 -d "$tree" "$work/image/root.img" 2G >&2
    mv "$work/image" "$image"
fi
echo "$image"
