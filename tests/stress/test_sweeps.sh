#!/bin/bash
# SPDX-License-Identifier: MIT
# The sweep finds each kind of carelessness; and the sites at which it once found faults in vmem.
. tests/cli/lib.sh

[ -z "${SANITIZE:-}" ] || skip "make stress does this under the sanitizers."

# finds HOW VERDICT
finds() {
	expect "${exits:-1}" "$BUILD/tests/stress/sweep" -e 'done' -o 'calloc at careless' \
		"$BUILD/tests/stress/careless" "$1"
	says out "$2"
}

test_carelessness_is_found() {
	exits=0 finds tidy "1 faults fired, and 0 runs ended badly"
	finds crash "ended by a signal"
	finds silence "succeeded with another result"
	finds vague "does not name the cause"
	finds heap "leaked 1 from malloc"
	finds descriptor "leaked 1 descriptors"
	finds stream "1 streams"
	finds file "left a file"
}

test_waking_after_a_frame_was_refused() {
	expect 0 tests/stress/sweeps.sh shim-any -o cuMemCreate
}

test_launch_whose_scan_failed() {
	expect 0 tests/stress/sweeps.sh shim-named -o tsearch
}

test_launch_whose_lease_failed() {
	expect 0 tests/stress/sweeps.sh shim-named -o cuStreamGetCtx -n 2
}

run_tests
