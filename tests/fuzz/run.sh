#!/bin/bash
# SPDX-License-Identifier: MIT
# Runs one fuzzer for a time: run.sh PROGRAM SECONDS. What it learns stays beside the program.
set -u
program=$1
name=${program##*/}
launcher=()

for variable in "${!VMEM_@}"; do
	unset "$variable"
done
export ASAN_OPTIONS=quarantine_size_mb=32:allocator_may_return_null=1${ASAN_OPTIONS:+:$ASAN_OPTIONS}
export UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1}
# Older sanitizers cannot start where the kernel randomises 32 bits of an address.
setarch -R true 2>/dev/null && launcher=(setarch -R)

mkdir -p "$program.corpus"
if ! "${launcher[@]}" "$program" -max_total_time="$2" -timeout=60 -max_len=8192 -close_fd_mask=3 \
	-print_final_stats=1 -artifact_prefix="$program." "$program.corpus" \
	"tests/fuzz/corpus/$name" >"$program.log" 2>&1; then
	grep -v '^#[0-9]' "$program.log" | tail -n 60
	echo "FAIL  fuzz/$name: all of its output is in $program.log"
	exit 1
fi
awk -v name="$name" '$2 == "DONE" { edges = $4 } /number_of_executed_units/ { inputs = $2 }
	END { printf "ok    fuzz/%-12s %9d inputs %6d edges\n", name, inputs, edges }' "$program.log"
