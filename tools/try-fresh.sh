#!/bin/bash
# Tries the committed project as a newcomer would, on Debian 12 systems made by debootstrap: the
# .deb on one that has nothing else, and `make demo` and CI on one that has only make.
# Needs root and debootstrap, and leaves both in FOLDER.
#   tools/try-fresh.sh FOLDER [MIRROR]
set -euo pipefail

(($#)) || {
    echo "usage: $0 FOLDER [MIRROR]" >&2
    exit 2
}
project=$(realpath "$(dirname "$0")/..")
mkdir "$1"
folder=$(realpath "$1")

# inside SYSTEM COMMAND: the mounts belong to a namespace that ends with the command.
inside() {
    # shellcheck disable=SC2016 # the inner shell expands these
    unshare --mount sh -ec '
        mount --rbind "$0" "$0"
        mount --rbind /proc "$0/proc"
        mount --rbind /dev "$0/dev"
        exec chroot "$0" env -i HOME=/root LANG=C.UTF-8 PATH=/usr/local/bin:/usr/sbin:/usr/bin \
            SSL_CERT_FILE="$2" NODE_EXTRA_CA_CERTS="$2" PIP_CERT="$2" bash -euo pipefail -c "$1"' \
        "$folder/$1" "$2" /etc/ssl/certs/ca-certificates.crt
}

debootstrap --variant=minbase bookworm "$folder/bare" "${@:2:1}" >"$folder/debootstrap.log"
cp /etc/hosts /etc/resolv.conf "$folder/bare/etc/"
# Packages must not start their servers on this machine's ports.
printf '#!/bin/sh\nexit 101\n' >"$folder/bare/usr/sbin/policy-rc.d"
chmod +x "$folder/bare/usr/sbin/policy-rc.d"
cp -a "$folder/bare" "$folder/developer"

git clone --quiet "$project" "$folder/developer/weir"
# Some networks reach package registries only with certificates of their own.
mkdir -p "$folder/developer/usr/local/share"
cp -rL /usr/local/share/ca-certificates "$folder/developer/usr/local/share/"
inside developer 'apt-get -qq update && apt-get -qq install --yes make >/dev/null'
time inside developer 'cd /weir && make demo'
time inside developer 'cd /weir && make package'

cp "$folder"/developer/weir/build/weir_*.deb "$folder/bare/root/"
# shellcheck disable=SC2016 # the inner shell expands these
inside bare '
    cd /root
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --yes ./weir_*.deb sqlite3 >/dev/null
    seq 1000 | sed "s/.*/{\"amount\": &}/" >orders.jsonl
    weir run --source orders.jsonl --setup "CREATE TABLE IF NOT EXISTS sales (amount)" \
        --sink "sql:INSERT INTO sales VALUES (:body ->> '\''amount'\'')"
    test "$(sqlite3 weir.db "SELECT sum(amount) FROM sales")" = 500500'
echo "The .deb installs and runs."

time inside developer 'cd /weir && make clean && .ci/run'
echo "All went well."
