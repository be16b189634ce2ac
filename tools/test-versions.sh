#!/bin/bash
# Runs tests on other versions of clients and servers than Debian 12's, which it fetches from
# conda-forge: tools/test-versions.sh [VERSION...]. `make test-versions` builds Weir first.
set -euo pipefail

cd "$(dirname "$0")/.."
tools=$(realpath --canonicalize-missing "${TOOLS_DIR:-.tools}")
read -ra flags <<<"${PYTEST_FLAGS:-}"

declare -A packages=(
    [librdkafka-2.3]=librdkafka=2.3.0
    [librdkafka-2.8]=librdkafka=2.8.0
    [librdkafka-newest]=librdkafka
    [postgresql-13]=postgresql=13
    [postgresql-18]=postgresql=18
    [valkey]=valkey-server
)

# try VERSION: runs the tests that use what it replaces.
try() {
    local prefix=$tools/$1 setting uses
    case $1 in
    librdkafka-*)
        setting=WEIR_TEST_LIBRDKAFKA=$prefix/lib/librdkafka.so.1
        uses=(tests/sources/kafka)
        ;;
    postgresql-*)
        setting=POSTGRES_BIN=$prefix/bin
        uses=(tests/{sources/table,store,limits,contract}
            -k 'postgres or not (sqlite or redis or _contract)')
        ;;
    valkey)
        setting=REDIS_SERVER=$prefix/bin/valkey-server
        uses=(tests/limits tests/contract/test_limit_store_contract.py -k 'not sqlite and not postgres')
        ;;
    esac
    echo "Testing on $1"
    tools/fetch.sh conda "$1" "${packages[$1]}" &&
        env "$setting" "${PYTHON:-/usr/bin/python3}" -m pytest -q "${uses[@]}" "${flags[@]}"
}

mapfile -t known < <(printf '%s\n' "${!packages[@]}" | sort)
(($#)) || set -- "${known[@]}"
for version in "$@"; do
    if [[ ! -v packages[$version] ]]; then
        echo "$0: $version is none of: ${known[*]}" >&2
        exit 2
    fi
done

failed=()
for version in "$@"; do
    try "$version" || failed+=("$version")
done
if ((${#failed[@]})); then
    echo "failed on: ${failed[*]}" >&2
    exit 1
fi
