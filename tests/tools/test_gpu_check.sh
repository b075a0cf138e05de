#!/bin/bash
# SPDX-License-Identifier: MIT
# tools/gpu/ and the attention benchmark, as far as the simulator can take them.
. tests/cli/lib.sh

export VMEM_SIM=1 PYTHONDONTWRITEBYTECODE=1

need_python() {
	command -v python3 >/dev/null || skip "There is no python3."
}

test_the_benchmark_reports_each_shape_beside_its_baseline() {
	expect 0 "$VMEM" bench attention --json --rounds 1
	holds '.backend == "sim"' '.rows | length == 10' '.rows | all(.value > 0 and .ratio > 0)' \
		'.notes | any(contains("not a GPU"))'
	expect 0 "$VMEM" bench attention --rounds 1 --batch 3 --tokens 17 --kv-heads 1 --q-heads 7
	says out "3 x 17 tokens, in a graph" "7 query heads"
}

test_the_benchmark_refuses_what_it_cannot_measure() {
	expect 1 "$VMEM" bench attention --batch 2
	says err "--tokens"
	expect 1 "$VMEM" bench attention --head-dim 96
	says err 96
	expect 1 "$VMEM" bench attention --q-heads 12
	says err multiple
	expect 1 "$VMEM" bench attention --batch 8 --tokens 4096 --device-limit 64M
	says err "device limit is 64"
}

test_a_rehearsal_passes_no_speed() {
	need_python
	expect 1 tools/gpu/check.py --sim --prebuilt "$BUILD" --logs "$scratch" attention sanitizer sdpa-view
	says out "0 passed, 0 failed, 6 not run"
	expect 2 tools/gpu/check.py --sim --prebuilt "$scratch"
	says err "no bin/vmem"
}

test_a_pack_has_the_manual_and_leaves_the_driver_to_the_machine() {
	local build=$scratch/build pack=$scratch/pack

	need_python
	mkdir -p "$build"/{share,tests/sim}
	cp -a "$BUILD"/{bin,lib} "$build"
	cp "$BUILD/tests/sim/test_contract" "$build/tests/sim"
	expect 0 env PYTHONPATH=tools/gpu python3 -c \
		'import pack, pathlib, sys; pack.pack(*map(pathlib.Path, sys.argv[1:]))' "$build" "$pack"
	expect 0 ls "$pack/share" "$pack"/deps/lib{uring,cmocka}.so.*
	expect 2 ls "$pack"/deps/libcuda*
}

test_the_thresholds() {
	need_python
	expect 0 python3 tests/tools/gpu_check_parts.py Thresholds
}

test_what_the_checks_run() {
	need_python
	expect 0 python3 tests/tools/gpu_check_parts.py Running
}

test_the_charts() {
	need_python
	expect 0 python3 tests/tools/gpu_check_parts.py Charts
}

run_tests
