#!/bin/sh
# SPDX-License-Identifier: MIT
# Fetches NVIDIA's libcuda.so.1 and cuda.h from conda-forge, once, for the tests of the shim's
# table. They are NVIDIA's, under its licence, and are never installed or shipped.
set -eu

target=${NVIDIA_FILES:-build/nvidia}
driver=595.45.04
toolkit=13.2

[ "$(cat "$target/versions" 2>/dev/null)" != "$driver $toolkit" ] || exit 0
conda=$(command -v micromamba || command -v mamba || command -v conda) || {
	echo "NVIDIA's libcuda is fetched with micromamba, mamba or conda: install one." >&2
	exit 1
}
case $(uname -m) in
aarch64) platform=linux-aarch64 ;;
*) platform=linux-64 ;;
esac

mkdir -p "$target"
target=$(cd "$target" && pwd)
rm -rf "${target:?}/packages"
"$conda" create --yes --quiet --no-deps --override-channels --channel conda-forge \
	--prefix "$target/packages" "cuda-compat-impl=$driver" "cuda-cudart-dev_$platform=$toolkit" >&2
ln -sf packages/cuda-compat/libcuda.so.1 "$target/libcuda.so.1"
cd "$target"
ln -sfn packages/targets/*/include include
echo "$driver $toolkit" >versions
