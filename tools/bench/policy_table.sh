#!/bin/bash
# SPDX-License-Identifier: MIT
# Prints the tables of docs/policy.md. Run it from the repository's root, after make.
# shellcheck disable=SC2016 # the variables in single quotes are those of jq
set -euo pipefail

bench=("${BUILD:-build}/bin/vmem" bench policy --json)
limits=(90.909% 80% 66.667% 50%)
ratio='def over($base): . / $base * 1000 | round + 1000000 | tostring | .[3:4] + "." + .[4:];'

# run TRACE LIMIT [FLAG...]
run() {
	local recorded=tests/traces/$1.trace.xz

	if [ -f "$recorded" ]; then
		xz -dc "$recorded" | "${bench[@]}" --steps 40 --device-limit "${@:2}" -
	else
		"${bench[@]}" --generate --device-limit "${@:2}" "$1"
	fi
}

# row NAME FILTER: one cell for each report on the standard input.
row() {
	jq -rs --arg name "$1" "$ratio"'"| `\($name)` | " + (map('"$2"') | join(" | ")) + " |"'
}

fetched='.fetched_bytes.optimum_less_room as $base | .fetched_bytes.vmem | over($base)'
step='.step_microseconds | .floor as $base |
	"\(.vmem | over($base)) (\(.vmem_without_prefetch | over($base)))"'
steps=
echo "Bytes fetched over the optimum's with less room, at 110%, 125%, 150% and 200%:"
for trace in decode loaded train moe cycle phases turns varying streams; do
	reports=$(for limit in "${limits[@]}"; do run $trace "$limit"; done)
	row $trace "$fetched" <<<"$reports"
	steps+=$(row $trace "$step" <<<"$reports")$'\n'
done
printf '\nThe steady step over the floor (and without prefetch):\n%s' "$steps"

printf "\nBytes fetched on expert routing over each baseline's, at 5%%, 25%% and 50%%:\n"
reports=$(for limit in 5% 25% 50%; do run experts $limit; done)
for baseline in lru lfu least_stale optimum; do
	row $baseline ".fetched_bytes | .$baseline as \$base | .vmem | over(\$base)" <<<"$reports"
done

printf '\nPages, and nanoseconds a page:\n'
for trace in million million-random; do
	run $trace 80% --steps 8 | row $trace '.pages, (.nanoseconds_per_page | round) | tostring'
done
