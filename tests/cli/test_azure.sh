#!/bin/bash
# SPDX-License-Identifier: MIT
# A production trace whose 440 MiB of KV has to use all three tiers.
. tests/cli/lib.sh

# replay_azure [WRAPPER...]
replay_azure() {
	expect 0 "$@" "$VMEM" replay --json --layers 1 --kv-heads 8 --head-dim 128 --requests 128 \
		--concurrency 128 --max-new-tokens 3 --device-limit 128M --host-limit 128M \
		--disk-limit 2G --check all tests/traces/azure-conversation.csv
	holds '.requests == 128 and .peak_sequences == 128 and .prompt_tokens == 112971' \
		'.tokens == 384 and .checked == 384 and .mismatches == 0' \
		'.moved_bytes | all(. > 0)' \
		'.peak_bytes | [.device, .host] | all(. > 0 and . <= 128 * 1048576)' \
		'.peak_bytes.disk > 0 and .peak_bytes.disk <= 2048 * 1048576'
}

test_through_three_tiers() {
	replay_azure
}

test_with_io_uring_refused() {
	"$BUILD/tests/cli/without_io_uring" true || skip "seccomp is not to be had"
	replay_azure "$BUILD/tests/cli/without_io_uring"
	holds '.io_engine == "threads"'
}

run_tests
