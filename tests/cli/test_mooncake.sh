#!/bin/bash
# SPDX-License-Identifier: MIT
# A production trace whose prompts repeat, and how much of that the prefix cache finds.
. tests/cli/lib.sh

trace=tests/traces/mooncake-conversation.jsonl
requests=300
[ -z "${SANITIZE:-}" ] || requests=12

# The prompt tokens in the blocks that an unbounded cache would have, partial last blocks included.
unbounded() {
	head -n $requests $trace | jq -s 'reduce .[] as $r ({ seen: {}, tokens: 0 };
		.seen as $seen | ([$r.hash_ids[] | select($seen[tostring])] | length) as $hits
		| .tokens += ([$hits * 512, $r.input_length] | min)
		| .seen += ([$r.hash_ids[] | { (tostring): true }] | add)) | .tokens'
}

replay() {
	expect 0 "$VMEM" replay --json --layers 1 --kv-heads 1 --q-heads 1 --head-dim 64 \
		--max-new-tokens 1 --check all "$@"
	holds '.mismatches == 0 and .checked == .requests'
}

test_nearly_all_that_repeats_is_reused() {
	local most

	most=$(unbounded)
	replay --requests $requests --concurrency 8 --device-limit 256M --host-limit 256M \
		--disk-limit 2G $trace
	holds ".requests == $requests and $most > 0" \
		".reused_tokens >= 0.95 * $most and .reused_tokens <= $most"
}

# Equal ids after unequal ones are other tokens, and prefixes make way when the tiers are full.
test_reuse_follows_the_chain_in_little_room() {
	printf '{"input_length": %s, "output_length": 1, "hash_ids": [%s]}\n' \
		1100 1,2,3 1600 1,2,4,5 1100 '"x",2,3' 9000 "$(seq -s, 10 27)" \
		9000 "$(seq -s, 30 47)" 9000 "$(seq -s, 50 67)" 1100 1,2,3 >"$scratch/trace"
	replay --device-limit 8M --host-limit 4M --disk-limit 4M "$scratch/trace"
	holds '.requests == 7 and .reused_tokens == 1024'
	replay --device-limit 8M --host-limit 4M --disk-limit 64M "$scratch/trace"
	holds '.reused_tokens == 2048'
}

test_bad_ids_are_named() {
	for ids in 7 '[1, 2, 3]' '[[1]]'; do
		echo "{\"input_length\": 600, \"output_length\": 1, \"hash_ids\": $ids}" >"$scratch/trace"
		expect 1 "$VMEM" replay "$scratch/trace"
		says err "trace:1:" hash_ids
	done
}

run_tests
