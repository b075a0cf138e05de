#!/bin/sh
# SPDX-License-Identifier: MIT
# Fails unless the spill file reaches 85% of fio's rate, writing and reading, with each engine.
# Arguments go to `vmem bench disk`. Run it on a quiet machine.
set -eu

vmem=${BUILD:-$(dirname "$0")/../../build}/bin/vmem
status=0

for engine in auto threads; do
	table=$("$vmem" bench disk --baseline fio --rounds 7 --io-engine "$engine" "$@")
	printf '%s\n' "$table" | awk '
		{ print }
		($1 == "write" || $1 == "read") && $6 + 0 >= 0.85 { good++ }
		END {
			print (good == 2 ? "PASS" : "FAIL") ": the target is 85% of fio both ways\n"
			exit good != 2
		}' || status=1
done
exit "$status"
