#!/bin/bash
# SPDX-License-Identifier: MIT
# The pager's benchmarks run to their end, and give each row a figure and a baseline.
set -euo pipefail

expect_rows() {
	local rows=$1 report

	shift
	report=$("$BUILD/bin/vmem" bench "$@" --json)
	for key in value baseline_value ratio; do
		[ "$(grep -oE "\"$key\": *[0-9.]*[1-9]" <<<"$report" | wc -l)" = "$rows" ] && continue
		echo "vmem bench $*: not $rows rows with a $key above 0: $report" >&2
		exit 1
	done
}

expect_rows 4 paging --device-limit 8M --rounds 1 --spill-dir "${VMEM_SPILL_DIR:-$BUILD}"
expect_rows 4 lease --pages 1100 --samples 100 --device-limit 64M
