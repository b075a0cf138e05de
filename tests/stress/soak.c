// SPDX-License-Identifier: MIT
/*
 * `soak SECONDS [SEED]`: keeps a user of the library and a program under the shim running, in turns
 * of a few seconds with new settings. Meanwhile it fills their disk, stops them and kills them.
 *
 * The seed fixes every choice, but not how threads interleave.
 */
#include <err.h>
#include <inttypes.h>
#include <libgen.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/settings.h"
#include "base/util.h"
#include "stress/trial.h"

#define MS ((uint64_t)1000000)
#define TICK_MS 20
#define LONGEST_TURN_MS 8000
#define MOST_WORDS 16

static struct seat {
	const char *name;
	uint64_t random;
	struct trial trial;
	char words[MOST_WORDS][PATH_MAX + 64];
	size_t count;
	bool killed, stopped;
	uint64_t kill_at;
	uint64_t totals[5]; /* of counters[] */
	uint64_t turns, kills, stops, failed_writes;
} seats[] = { { .name = "library" }, { .name = "shim" } };

static const char *const counters[] = { "steps=", "checked_bytes=", "refusals=", "suspensions=",
					"squeezes=" };
static const char *programs;

static uint64_t below(struct seat *seat, uint64_t bound)
{
	return vm_random(&seat->random) % bound;
}

__attribute__((format(printf, 2, 3))) static void word(struct seat *seat, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	/* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized) */
	vsnprintf(seat->words[seat->count++], sizeof(seat->words[0]), format, arguments);
	va_end(arguments);
}

/* Any of the words that the table of settings allows. */
static void choose(struct seat *seat, enum vm_setting_id id, const char *choices)
{
	uint64_t count = 1;

	for (const char *at = choices; *at; at++)
		count += *at == '|';
	for (uint64_t skip = below(seat, count); skip; skip--)
		choices = strchr(choices, '|') + 1;
	word(seat, "%s=%.*s", vm_settings[id].variable, (int)strcspn(choices, "|"), choices);
}

static void compose(struct seat *seat, uint64_t ms)
{
	uint64_t threads = 1 + below(seat, 4);

	seat->count = 0;
	word(seat, "VMEM_MODULE=off");
	word(seat, "VMEM_VALIDATE=1");
	choose(seat, VM_SET_IO_ENGINE, "auto|threads");
	choose(seat, VM_SET_COMPRESS, "0|1");
	if (seat == seats) {
		/* The fixture's buffers, and the pager's limit. */
		word(seat, "VMEM_SIM_MEMORY=106M");
		word(seat, "%s/engine", programs);
		word(seat, "%" PRIu64, below(seat, UINT32_MAX));
	} else {
		choose(seat, VM_SET_ACCESS, vm_settings[VM_SET_ACCESS].argument);
		if (below(seat, 2))
			word(seat, "STRIPED=1");
		word(seat, "LD_PRELOAD=%s/../../lib/libvmem-preload.so", programs);
		word(seat, "VMEM_SIM_MEMORY=%" PRIu64 "M", 10 + 4 * threads);
		word(seat, "VMEM_HOST_LIMIT=%" PRIu64 "M", 4 + 2 * threads);
		word(seat, "VMEM_DISK_LIMIT=128M");
		word(seat, "VMEM_IDLE_SUSPEND=0.0%" PRIu64, 1 + below(seat, 5));
		word(seat, "%s/tenant", programs);
		word(seat, "%" PRIu64, below(seat, UINT32_MAX));
		word(seat, "%" PRIu64, threads);
	}
	word(seat, "%" PRIu64, ms);
}

/* The first turn is never killed, so that even a short soak looks for leaks. */
static void start_turn(struct seat *seat, uint64_t longest_ms)
{
	uint64_t ms = longest_ms / 4 + below(seat, longest_ms * 3 / 4);
	char *command[MOST_WORDS + 1] = { 0 };

	compose(seat, ms);
	for (size_t i = 0; i < seat->count; i++)
		command[i] = seat->words[i];
	seat->killed = false;
	seat->stopped = false;
	seat->kill_at = seat->turns++ % 3 == 1 ? vm_now_ns() + below(seat, ms) * MS : UINT64_MAX;
	trial_reset(&seat->trial);
	trial_start(&seat->trial, command, ms * MS);
}

/* From a stream of its own: how many ticks a turn has depends on the machine. */
static void harass(struct seat *seat, uint64_t *random)
{
	struct trial *trial = &seat->trial;

	if (vm_random(random) % (trial->plan->disk_full ? 8 : 40) == 0)
		trial->plan->disk_full = !trial->plan->disk_full;
	if (vm_random(random) % (seat->stopped ? 4 : 80) == 0) {
		seat->stopped = !seat->stopped;
		seat->stops += seat->stopped;
		kill(trial->pid, seat->stopped ? SIGSTOP : SIGCONT);
	}
	if (!seat->killed && vm_now_ns() >= seat->kill_at)
		seat->killed = kill(trial->pid, SIGKILL) == 0;
}

static const char *judge(struct seat *seat)
{
	struct trial *trial = &seat->trial;
	const char *verdict;

	seat->failed_writes += trial->plan->fired;
	if (seat->killed && WIFSIGNALED(trial->status) && WTERMSIG(trial->status) == SIGKILL) {
		seat->kills++;
		return trial_files_left(trial);
	}
	verdict = trial_harm(trial) ?: trial->status ? "it failed" : trial_files_left(trial);
	verdict = verdict ?: trial_process_leaks(trial, NULL) ?: trial_driver_leaks(trial);
	for (size_t i = 0; i < ARRAY_SIZE(counters) && !verdict; i++) {
		const char *found = strstr(trial->output, counters[i]);

		if (!found)
			return "it gave no counts";
		seat->totals[i] += strtoull(found + strlen(counters[i]), NULL, 10);
	}
	return verdict;
}

static bool end_turn(struct seat *seat)
{
	const char *verdict = judge(seat);

	if (!verdict)
		return true;
	printf("In turn %" PRIu64 " of the %s, %s:\n ", seat->turns, seat->name, verdict);
	for (size_t i = 0; i < seat->count; i++)
		printf(" %s", seat->words[i]);
	printf("\n%s\n", seat->trial.output);
	return false;
}

static void report(const struct seat *seat)
{
	printf("%-8s turns=%" PRIu64 " kills=%" PRIu64 " stops=%" PRIu64 " failed_writes=%" PRIu64,
	       seat->name, seat->turns, seat->kills, seat->stops, seat->failed_writes);
	for (size_t i = 0; i < ARRAY_SIZE(counters); i++)
		printf(" %s%" PRIu64, counters[i], seat->totals[i]);
	putchar('\n');
}

int main(int argc, char **argv)
{
	uint64_t seconds = argc > 1 ? strtoull(argv[1], NULL, 10) : 0, bad = 0;
	uint64_t seed = argc > 2 ? strtoull(argv[2], NULL, 10) : vm_mix(vm_now_ns()) % UINT32_MAX;
	uint64_t end = vm_now_ns() + seconds * 1000 * MS;
	char self[PATH_MAX];

	if (!seconds || argc > 3 || !realpath("/proc/self/exe", self))
		errx(2, "usage: soak SECONDS [SEED]");
	programs = dirname(self);
	setlinebuf(stdout);
	printf("Soaking for %" PRIu64 " s with seed %" PRIu64 ".\n", seconds, seed);
	for (struct seat *seat = seats; seat < seats + ARRAY_SIZE(seats); seat++) {
		seat->random = vm_random(&seed);
		trial_open(&seat->trial);
	}
	for (bool running = true; running; usleep(TICK_MS * 1000)) {
		running = false;
		for (struct seat *seat = seats; seat < seats + ARRAY_SIZE(seats); seat++) {
			if (seat->trial.pid && trial_ended(&seat->trial, 0))
				bad += !end_turn(seat);
			if (!seat->trial.pid && vm_now_ns() < end)
				start_turn(seat, vm_min(LONGEST_TURN_MS, seconds * 500));
			if (seat->trial.pid)
				harass(seat, &seed);
			running |= seat->trial.pid != 0;
		}
	}
	for (struct seat *seat = seats; seat < seats + ARRAY_SIZE(seats); seat++) {
		report(seat);
		bad += !seat->totals[0];
		trial_close(&seat->trial);
	}
	printf("%" PRIu64 " turns ended badly.\n", bad);
	return bad != 0;
}
