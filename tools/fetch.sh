#!/bin/bash
# Fetches the tools that Debian 12 lacks into .tools/, or into $TOOLS_DIR. Needs micromamba.
#   tools/fetch.sh tests    Node 20, moto, and the npm packages that tests run against
#   tools/fetch.sh bench    those, and the peers that benchmarks compare with
set -euo pipefail

tools=${TOOLS_DIR:-$(dirname "$0")/../.tools}
mkdir -p "$tools"
tools=$(realpath "$tools")

# Each folder remembers what it was made from, so a second run costs nothing.
is_current() {
    local folder=$1
    shift
    [[ -f $folder/.made-from && $(<"$folder/.made-from") == "$*" ]]
}

from_conda() {
    local folder=$tools/$1
    shift
    is_current "$folder" "$@" && return
    if ! command -v micromamba >/dev/null; then
        echo "$0: micromamba is needed to fetch $*: install it and run this again" >&2
        exit 1
    fi
    echo "Fetching $*"
    rm -rf "$folder"
    micromamba create --yes --quiet --prefix "$folder" --channel conda-forge "$@"
    echo "$*" >"$folder/.made-from"
}

from_npm() {
    local folder=$tools/$1
    shift
    is_current "$folder" "$@" && return
    echo "Fetching $*"
    mkdir -p "$folder"
    PATH=$tools/conda/bin:$PATH npm install --prefix "$folder" --no-package-lock --no-audit \
        --no-fund --ignore-scripts --loglevel error "$@"
    echo "$*" >"$folder/.made-from"
}

case ${1:-} in
tests | bench) ;;
*)
    echo "usage: $0 tests|bench" >&2
    exit 2
    ;;
esac

from_conda conda nodejs=20 moto=5
from_npm npm fauxqs@1.9.2 cloudevents@10 @google-cloud/pubsub@5 eslint@9 @eslint/js@9 globals@16
if [[ $1 == bench ]]; then
    from_conda aws-sdk-cpp aws-sdk-cpp=1.11
    from_npm npm/peers sqs-consumer@14 @aws-sdk/client-sqs@3 bottleneck@2
fi
