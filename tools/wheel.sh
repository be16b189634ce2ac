#!/bin/bash
# Makes a wheel that holds every library it needs, in BUILD/dist: tools/wheel.sh BUILD
set -euo pipefail

mkdir -p "$1"
build=$(realpath "$1")
cd "$(dirname "$0")/.."
PATH=$(realpath "${TOOLS_DIR:-.tools}")/python-wheel/bin:$PATH

rm -rf "$build/wheel/plain" "$build/dist"
python -m build --wheel --no-isolation --outdir "$build/wheel/plain" \
    -C build-dir="$build/wheel/cmake" -C cmake.define.WEIR_SPARE_SQLITE=ON
# cmake/python.cmake says why SQLite is treated apart.
auditwheel repair --exclude libsqlite3.so.0 --wheel-dir "$build/dist" "$build"/wheel/plain/*.whl
