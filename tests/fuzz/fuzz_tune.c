// SPDX-License-Identifier: MIT
/* What vmem tune makes of a value or a cgroup's path: only text that is safe to write to sysfs. */
#include "tune/tune.c" /* NOLINT(bugprone-suspicious-include): its parsers are static */

#include "fuzz/fuzz.h"

static void check_value(enum knob_id id, const char *value)
{
	const struct knob *knob = &knobs[id];
	char text[PLAN_TEXT], *end;
	long long number;

	values[id] = value;
	if (parse_value(id, 80 * GIB, text)) {
		CHECK(strstr(vm_error_text(), knob->flag) == vm_error_text());
		return;
	}
	if (knob->none && strcmp(text, knob->none) == 0)
		return;
	number = strtoll(text, &end, 10);
	CHECK(end != text && !*end);
	if (knob->high)
		CHECK(number >= knob->low && number <= knob->high &&
		      number == strtoll(value, NULL, 10));
	else
		CHECK(number >= 0 && (uint64_t)number <= VMEM_AMOUNT_MAX &&
		      number % VMEM_UNIT == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = take_text(&(struct input){ data, size }, '\0');
	static struct job job;

	for (int id = 0; id < KNOBS; id++)
		check_value(id, text);
	cgroup = text;
	if (!name_cgroup(&job)) {
		CHECK(!strchr(job.rule, '\n') && !strchr(job.rule_dir, '/'));
		CHECK(strlen(job.rule) == strlen(job.rule_dir) + 1);
		CHECK(strlen(job.rule) + 1 >= strlen("cgroup ") + strlen(text));
	}
	free(text);
	return 0;
}
