#!/bin/bash
# Prints what a build of libweir.so promises to programs that link it: tools/abi.sh LIBRARY
set -euo pipefail

exec abidw --headers-dir "$(dirname "$0")/../include" --drop-private-types --drop-undefined-syms \
    --no-architecture --no-corpus-path --no-comp-dir-path --no-elf-needed --no-show-locs \
    --no-parameter-names --short-locs --exported-interfaces-only --type-id-style hash "$1"
