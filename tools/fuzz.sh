#!/bin/bash
# Runs one fuzz target from its seeds: tools/fuzz.sh BUILD NAME [SECONDS]
# Without SECONDS the run is short and the same each time. An input that fails is left in BUILD.
# A slow target shortens that run with a line such as: /* runs: 1000 */
set -euo pipefail

build=$(realpath "$1")
name=$2
seeds=$(realpath "$(dirname "$0")/../tests/fuzz/seeds/$name")
corpus=$build/corpus/$name

if [[ -n ${3:-} ]]; then
    length=(-max_total_time="$3")
else
    runs=$(sed -n 's|^/\* runs: \([0-9]*\) \*/$|\1|p' "$seeds/../../fuzz_$name.c")
    length=(-seed=1 -runs="${runs:-20000}" -max_total_time=10)
    rm -rf "$corpus"
fi
mkdir -p "$corpus"
cd "$build"
if AWS_EC2_METADATA_DISABLED=true NO_GCE_CHECK=true "./fuzz_$name" "${length[@]}" -timeout=20 \
    -artifact_prefix="$build/$name-" "$corpus" "$seeds" >"$name.log" 2>&1; then
    echo "fuzz_$name: $(grep '^Done' "$name.log")"
else
    tail -n 60 "$name.log"
    exit 1
fi
