#!/bin/sh
# SPDX-License-Identifier: MIT
# Runs pytest on this checkout's package and on the library in $BUILD.
set -eu

if [ -n "${SANITIZE:-}" ]; then
	echo "Python cannot load a library that has sanitizers."
	exit 77
fi
flavour=cuda
[ "${VMEM_SIM:-0}" = 0 ] || flavour=cpu
python=$(tools/setup/python.sh $flavour)
has_all='import importlib.util as u; exit(not all(map(u.find_spec, ["torch", "transformers", "pytest"])))'
if [ -n "${PYTHON:-}" ] && ! "$python" -c "$has_all"; then
	echo "$python lacks torch, transformers or pytest."
	exit 77
fi
export PYTHONPATH="$PWD/lib/python${PYTHONPATH:+:$PYTHONPATH}" VMEM_LIBRARY_DIR="${BUILD:-build}/lib"
exec "$python" -m pytest --quiet --tb=short -rs "$@"
