#!/bin/bash
# SPDX-License-Identifier: MIT
# Runs test programs in parallel, shows the output of those that fail, and counts their cases.
#
#   BUILD=build [JOBS=N] [TIME_LIMIT=SECONDS] tests/run.sh sim|gpu PROGRAM...
#
# A case is what cmocka reports as one; a program that reports none counts as a single case.
set -u

backend=$1
shift
export BUILD=${BUILD:-build}
jobs=${JOBS:-$(nproc)}
limit=${TIME_LIMIT:-300}
logs=$BUILD/test-logs
launcher=()

# The caller's own settings would change what the tests see. Only the disk is theirs to choose.
for variable in "${!VMEM_@}"; do
	[ "$variable" = VMEM_SPILL_DIR ] || unset "$variable"
done
[ "$backend" = sim ] && export VMEM_SIM=1
export UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1}
# Every page that moves faults in new shadow memory, which huge pages make cheaper.
export TSAN_OPTIONS=${TSAN_OPTIONS:-halt_on_error=1:second_deadlock_stack=1:no_huge_pages_for_shadow=0}
# Older sanitizers cannot start where the kernel randomises 32 bits of an address.
if [ -n "${SANITIZE:-}" ] && setarch -R true 2>/dev/null; then
	launcher=(setarch -R)
fi

# Prints "passed failed skipped" for a log and its program's exit status.
count_cases() {
	awk -v status="$2" '
		/\[ RUN      \] / { running = 1 }
		running && /\[       OK \] / { passed++; running = 0 }
		running && /\[  FAILED  \] / { failed++; running = 0 }
		running && /\[  SKIPPED \] / { skipped++; running = 0 }
		END {
			if (status == 77)
				skipped += !skipped
			else if (status != 0 || running)
				failed += !failed
			else
				passed += !(passed + failed + skipped)
			print passed + 0, failed + 0, skipped + 0
		}' "$1"
}

log_of() {
	local name=${1##*tests/}

	echo "$logs/${name//\//-}.log"
}

run_one() {
	local log start=$SECONDS status passed failed skipped verdict=ok

	log=$(log_of "$1")
	timeout --kill-after=10 "$limit" "${launcher[@]}" "$1" >"$log" 2>&1 </dev/null &
	# timeout leads a process group of its own, which the terminal's interrupt does not reach.
	trap 'kill $! 2>/dev/null; exit 1' TERM
	wait $! 2>/dev/null
	status=$?
	if [ $status != 0 ] && [ $((SECONDS - start)) -ge "$limit" ]; then
		echo "Stopped at the time limit of $limit s." >>"$log"
	elif [ $status != 0 ]; then
		echo "Exit status $status." >>"$log"
	fi
	count_cases "$log" $status >"$log.counts"
	read -r passed failed skipped <"$log.counts"
	[ "$passed" = 0 ] && verdict=skip
	[ "$failed" = 0 ] || verdict=FAIL
	printf '%-4s  %-40s %4d cases %4d s\n' $verdict "${1##*tests/}" \
		$((passed + failed + skipped)) $((SECONDS - start))
}

summarise() {
	local program log passed failed skipped totals=(0 0 0)

	for program in "$@"; do
		log=$(log_of "$program")
		read -r passed failed skipped <"$log.counts" || { passed=0 failed=1 skipped=0; }
		totals=($((totals[0] + passed)) $((totals[1] + failed)) $((totals[2] + skipped)))
		[ "$failed" = 0 ] && continue
		printf '\n==== %s failed; all of its output is in %s\n' "$program" "$log"
		sed -e '/^\[ RUN      \]/ { N; /\n\[       OK \]/ d }' "$log" | tail -n 100
	done
	printf '\n%d passed, %d failed, %d skipped\n' "${totals[@]}"
	[ "${totals[1]}" = 0 ]
}

if [ $# = 0 ]; then
	echo "No test matches." >&2
	exit 1
fi
mkdir -p "$logs"
trap 'jobs -p | xargs -r kill 2>/dev/null; exit 130' INT TERM
running=0
for program in "$@"; do
	if [ $running -ge "$jobs" ]; then
		wait -n
		running=$((running - 1))
	fi
	rm -f "$(log_of "$program").counts"
	run_one "$program" &
	running=$((running + 1))
done
wait
summarise "$@"
