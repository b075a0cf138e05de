// SPDX-License-Identifier: MIT
/* A command line, a word on each line: whatever is accepted is in range, and was really written. */
#include <inttypes.h>

#include "base/settings.h"
#include "cli/command.h"
#include "cli/flags.h"
#include "fuzz/fuzz.h"

#define MOST_WORDS 16

static bool on;
static uint64_t count, bytes;
static const char *choice, *text;

static const struct flag flags[] = {
	FLAG_SWITCH("on", &on, "a switch"),
	FLAG_NUMBER("count", &count, 2, 1000, "a number"),
	FLAG_SIZE("bytes", &bytes, KIB, GIB, "a size"),
	FLAG_CHOICE("choice", &choice, "one|two", "a choice"),
	FLAG_TEXT("text", &text, "TEXT", "a text"),
	FLAG_END,
};

static bool is_written(char **argv, const char *part)
{
	while (*argv && !strstr(*argv, part))
		argv++;
	return *argv;
}

static void check_accepted(const struct usage *usage, char **argv,
			   const struct arguments *arguments)
{
	char digits[24];

	snprintf(digits, sizeof(digits), "%" PRIu64, count);
	CHECK(!count || (count >= 2 && count <= 1000 && is_written(argv, digits)));
	CHECK(!bytes || (bytes >= KIB && bytes <= GIB));
	CHECK(!choice || strcmp(choice, "one") == 0 || strcmp(choice, "two") == 0);
	CHECK(!on || is_written(argv, "--on"));
	CHECK(!text || is_written(argv, "--text"));
	CHECK(!arguments->operand == !usage->operand);
	CHECK(!usage->takes_command || *arguments->command == arguments->operand);
	CHECK(!vm_settings_check());
	for (int id = 0; id < VM_SET_COUNT; id++)
		CHECK(!vm_setting_text(id) ||
		      (!usage->without_settings && is_written(argv, vm_settings[id].flag)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	uint64_t kind = take_number(&input, 1) % 4;
	const struct usage usage = { .command = "fuzz",
				     .operand = kind < 2 ? "OPERAND" : NULL,
				     .about = "",
				     .flags = flags,
				     .takes_command = kind == 1,
				     .without_settings = kind == 3 };
	char *argv[MOST_WORDS + 1] = { "fuzz" };
	struct arguments arguments;
	int argc = 1, status = -1;

	while (input.left && argc < MOST_WORDS)
		argv[argc++] = take_text(&input, '\n');
	on = false;
	count = bytes = 0;
	choice = text = NULL;
	for (int id = 0; id < VM_SET_COUNT; id++)
		unsetenv(vm_settings[id].variable);
	vm_error_set("%s", "");
	if (flags_parse(&usage, argc, argv, &arguments, &status))
		check_accepted(&usage, argv, &arguments);
	else if (status == STATUS_OK)
		CHECK(is_written(argv, "-h"));
	else
		CHECK(status == STATUS_USAGE && *vm_error_text());
	while (--argc)
		free(argv[argc]);
	return 0;
}
