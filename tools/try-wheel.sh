#!/bin/bash
# Tries the Python package as a user would: the wheel of `make wheel` on a Debian 12 that has only
# Python, and pip's own build of the committed project from a git URL on this machine.
# Needs root and debootstrap, and leaves both in FOLDER.
#   tools/try-wheel.sh FOLDER WHEEL [MIRROR]
set -euo pipefail

(($# >= 2)) || {
    echo "usage: $0 FOLDER WHEEL [MIRROR]" >&2
    exit 2
}
project=$(realpath "$(dirname "$0")/..")
mkdir -p "$1"
folder=$(realpath "$1")
system=$folder/system

# The mounts belong to a namespace that ends with the command.
inside() {
    # shellcheck disable=SC2016 # the inner shell expands these
    unshare --mount sh -ec '
        mount --rbind "$0" "$0"
        mount --rbind /proc "$0/proc"
        mount --rbind /dev "$0/dev"
        exec chroot "$0" env -i HOME=/root LANG=C.UTF-8 PATH=/venv/bin:/usr/sbin:/usr/bin \
            AWS_EC2_METADATA_DISABLED=true NO_GCE_CHECK=true bash -euo pipefail -c "$1"' \
        "$system" "$1"
}

[[ -d $system ]] || debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates \
    bookworm "$system" "${@:3:1}" >"$folder/debootstrap.log"
cp /etc/hosts /etc/resolv.conf "$system/etc/"
# Some networks reach package registries only with certificates of their own.
cp /etc/ssl/certs/ca-certificates.crt "$system/root/registries.pem"
rm -rf "$system/weir" "$system/trial"
mkdir "$system/weir" "$system/trial"
cp -r "$project"/{docs,examples,tests} "$2" "$system/weir/"

inside '
    [[ -d /venv ]] || python3 -m venv /venv
    export PIP_CERT=/root/registries.pem
    pip install --quiet --force-reinstall /weir/*.whl
    weir --version
    pip install --quiet httpx pytest "psycopg[binary]" confluent-kafka
    PYTHONPATH=/weir/tests python /weir/tests/programs/guides.py /trial'
echo "The wheel installs, and runs the guides and the program."

# With the certificates where Red Hat has them, and none where the bundled libraries look.
# shellcheck disable=SC2016 # the inner shell expands these
inside '
    mount -t tmpfs none /etc/ssl/certs
    mount -t tmpfs none /usr/lib/ssl
    mkdir -p /etc/pki/tls/certs
    for order in before after; do
        cd "$(mktemp -d)"
        HOST_CERTIFICATES=/etc/pki/tls/certs/ca-bundle.crt \
            python /weir/tests/programs/neighbours.py $order
    done'
echo "It lives beside other copies of its libraries, and finds the host's certificates."

cd "$folder"
/usr/bin/python3 -m venv --clear from-git
from-git/bin/pip install --quiet "git+file://$project"
seq 3 >numbers.jsonl
from-git/bin/python -c 'import weir
assert weir.run(print, source="numbers.jsonl", store="none").acked == 3'
from-git/bin/weir --version
echo "All went well."
