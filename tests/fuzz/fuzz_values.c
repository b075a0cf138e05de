// SPDX-License-Identifier: MIT
/* Sizes, times and the other values of settings, against regular expressions and strtold(). */
#include <ctype.h>
#include <math.h>
#include <regex.h>

#include "base/settings.h"
#include "base/size.h"
#include "fuzz/fuzz.h"

#define NUMBER "([0-9]+\\.?[0-9]*|\\.[0-9]+)"
#define WHOLE (80 * GIB)
#define LARGEST 0x1p60L

static regex_t size_form, time_form;

__attribute__((constructor)) static void compile(void)
{
	CHECK(!regcomp(&size_form, "^[ \t]*" NUMBER "[ \t]*(%|([kmgtp]i?)?b?)[ \t]*$",
		       REG_EXTENDED | REG_ICASE));
	CHECK(!regcomp(&time_form, "^([0-9]{1,9}(\\.[0-9]*)?|\\.[0-9]+)$", REG_EXTENDED));
}

static bool is_near(uint64_t found, long double wanted)
{
	return fabsl(found - wanted) <= 1 + wanted * 0x1p-52L;
}

static void check_size(const char *text)
{
	static const char units[] = "kmgtp";
	uint64_t bytes = 0, again = 0;
	int err = vm_size_parse("NAME", text, WHOLE, &bytes);
	regmatch_t parts[3];
	long double wanted;
	const char *unit;
	bool possible;

	CHECK(!err || (err == -EINVAL && strncmp(vm_error_text(), "NAME: ", 6) == 0));
	if (regexec(&size_form, text, ARRAY_SIZE(parts), parts, 0)) {
		CHECK(err);
		return;
	}
	wanted = strtold(text, NULL);
	unit = text + parts[2].rm_so;
	possible = *unit != '%' || wanted <= 100;
	if (*unit == '%')
		wanted = wanted * WHOLE / 100;
	else if (*unit && strchr(units, tolower(*unit)))
		wanted = ldexpl(wanted, 10 * (int)(strchr(units, tolower(*unit)) - units + 1));
	/* Rounding may put a value on either side of a bound. */
	if (err) {
		CHECK(!possible || wanted >= LARGEST * 0.999 || is_near(WHOLE, wanted));
		return;
	}
	CHECK(is_near(bytes, wanted) && bytes <= LARGEST && (possible || is_near(WHOLE, wanted)));
	CHECK(!vm_size_parse("NAME", VM_SIZE(bytes), 0, &again));
	CHECK(vm_max(bytes, again) - vm_min(bytes, again) <= bytes / 19);
}

static void check_time(const char *text)
{
	uint64_t ns = 0;
	int err = vm_seconds_parse("NAME", text, &ns);

	CHECK(!err == !regexec(&time_form, text, 0, NULL, 0));
	CHECK(err || is_near(ns, strtold(text, NULL) * 1e9L));
}

static void check_setting(enum vm_setting_id id, const char *text)
{
	const struct vm_setting *setting = &vm_settings[id];
	int err = vm_setting_check(id, "NAME", text);
	char choices[256], word[256];

	CHECK(!err || (err == -EINVAL && strncmp(vm_error_text(), "NAME: ", 6) == 0));
	if (setting->kind != VM_KIND_CHOICE && setting->kind != VM_KIND_SWITCH)
		return;
	snprintf(choices, sizeof(choices), "|%s|", setting->argument);
	snprintf(word, sizeof(word), "|%s|", text);
	CHECK(!err == (strstr(choices, word) && !strchr(text, '|')));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = take_text(&(struct input){ data, vm_min(size, 200) }, '\n');

	check_size(text);
	check_time(text);
	for (int id = 0; id < VM_SET_COUNT; id++)
		check_setting(id, text);
	free(text);
	return 0;
}
