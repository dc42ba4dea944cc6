#!/bin/sh
# Put a root from build-armel-root.sh on a FAT card as one squashfs image, since OpenIPC mounts no ext4.
# Run it again to upgrade. The card's settings, models and state stay.
#
#     sudo scripts/write-card.sh ROOT CARD/FOLDER
#
# Needs squashfs-tools.
set -eu

SERVICE=etc/init.d/S99edge-agent
SETTINGS=etc/edge-agent/settings.yaml

fail() {
    echo "$0: $1" >&2
    exit 1
}

[ $# -eq 2 ] || fail "usage: sudo $0 ROOT CARD/FOLDER"
root=$(realpath -m "$1")
card=$(realpath -m "$2")
[ -f "$root/$SERVICE" ] || fail "$root holds no edge-agent; run build-armel-root.sh on it first"
case "$card/" in "$root"/*) fail "the card's folder must lie outside $root" ;; esac
command -v mksquashfs >/dev/null || fail "mksquashfs is missing; run: sudo apt install squashfs-tools"

# Whatever the init script mounts in the image needs a place there.
for folder in opt/models var/lib/edge-agent; do mkdir -p "$root/$folder" "$card/$folder"; done
grep -o '/usr/lib/[A-Za-z]*\.so' "$root/$SERVICE" | while read -r file; do touch "$root$file"; done
touch "$root/etc/hosts" "$root/etc/resolv.conf"

trap 'rm -f "$card/root.draft"' EXIT
# OpenIPC's kernels read gzip and xz, and no extended attributes. A small CPU unpacks gzip faster.
mksquashfs "$root" "$card/root.draft" -comp gzip -no-xattrs -noappend -exit-on-error -quiet -no-progress
mkdir -p "$card/${SERVICE%/*}" "$card/${SETTINGS%/*}"
cp "$root/$SERVICE" "$card/$SERVICE"
[ -e "$card/$SETTINGS" ] || cp "$root/$SETTINGS" "$card/$SETTINGS"
sync -f "$card"
mv "$card/root.draft" "$card/root.squashfs"
sync -f "$card"
echo "wrote $card/root.squashfs; the settings are in $card/$SETTINGS"
