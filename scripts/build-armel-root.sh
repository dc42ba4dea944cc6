#!/bin/sh
# Build a Debian 13 armel root that holds edge-agent, for a camera with a 32-bit HiSilicon chip.
# Run it again on the same folder to upgrade edge-agent. write-card.sh then puts it on a card.
#
#     sudo scripts/build-armel-root.sh FOLDER
#
# DEBIAN_MIRROR, a URL or a line of sources.list, takes the place of Debian's own servers.
# Needs a Debian or Ubuntu PC with: mmdebstrap arch-test qemu-user-static debian-archive-keyring python3-pip
set -eu

# PyPI has no soft-float wheels, so everything that is compiled comes from Debian.
PACKAGES="ca-certificates python3-venv python3-pip python3-aiohttp python3-av python3-cryptography
    python3-bs4 python3-numpy python3-opencv python3-paho-mqtt python3-prometheus-client python3-psutil
    python3-pydantic python3-pydantic-settings python3-rich python3-structlog python3-typer
    python3-httpx python3-packaging python3-typing-extensions python3-yaml"
VENV=/opt/edge-agent

fail() {
    echo "$0: $1" >&2
    exit 1
}

install_debian() {
    command -v mmdebstrap >/dev/null || fail "mmdebstrap is missing; run: sudo apt install mmdebstrap"
    mmdebstrap --variant=apt --architectures=armel --include="$PACKAGES" \
        --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-include=/usr/share/doc/*/copyright' \
        --customize-hook="chroot \"\$1\" python3 -m venv --system-site-packages --without-pip $VENV" \
        trixie "$root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
}

# The wheels are gathered out here, so that the root needs no network.
install_agent() {
    trap 'rm -rf "$root/tmp/wheels"' EXIT
    python3 -m pip wheel --quiet --no-deps --wheel-dir "$root/tmp/wheels" "$checkout"
    inside "$VENV/bin/python" -m pip uninstall -qq --yes edge-vision-agent
    inside "$VENV/bin/python" -m pip install --quiet --no-cache-dir --no-index \
        --find-links /tmp/wheels edge-vision-agent
    inside "$VENV/bin/edge-agent" install --init busybox
}

inside() {
    chroot "$root" env -i PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 "$@"
}

[ $# -eq 1 ] || fail "usage: sudo $0 FOLDER"
[ "$(id -u)" -eq 0 ] || fail "run this with sudo"
root=$(realpath -m "$1")
checkout=$(realpath "$(dirname "$0")/..")
[ "$root" != / ] || fail "name an empty folder, not this machine's own root"
umask 022
[ -e "$root$VENV/pyvenv.cfg" ] || install_debian
install_agent
