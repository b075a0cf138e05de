#!/bin/sh
# SPDX-License-Identifier: MIT
# demo.sh VMEM TRACE: writes a trace of chat requests, and replays it under limits so small that the
# KV cache has to use all three tiers.
set -eu

# Prompts are log-normal around 1,000 tokens, as in production. Every awk gives the same numbers.
awk 'function uniform() { state = state * 16807 % 2147483647; return state / 2147483647 }
BEGIN {
	state = 20231116
	print "TIMESTAMP,ContextTokens,GeneratedTokens"
	for (i = 0; i < 16; i++) {
		normal = 2 * (uniform() + uniform() + uniform()) - 3
		printf "2024-01-01 00:00:%02d,%d,%d\n", i, 1000 * exp(0.5 * normal), 2 + 4 * uniform()
	}
}' >"$2"

set -- "$1" replay --layers 2 --concurrency 12 --device-limit 32M --host-limit 32M \
	--disk-limit 256M --check all "$2"
printf '\n$ %s%s\n\n' "$([ "${VMEM_SIM:-0}" = 0 ] || echo 'VMEM_SIM=1 ')" "$*"
exec "$@"
