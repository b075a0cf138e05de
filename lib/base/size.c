// SPDX-License-Identifier: MIT
/* Sizes as people write them. Parsed by hand, since strtod() follows the program's locale. */
#include "base/size.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/util.h"

#define MAX_SIZE ((uint64_t)1 << 60)

static const char units[] = "KMGTP";

static const char *skip_blanks(const char *text)
{
	return text + strspn(text, " \t");
}

/* Returns the end of the number, or NULL if it has no digit. */
static const char *parse_number(const char *text, long double *value)
{
	long double divisor = 1;
	bool point = false, digits = false;

	*value = 0;
	for (;; text++) {
		if (*text == '.' && !point) {
			point = true;
		} else if (*text >= '0' && *text <= '9') {
			*value = *value * 10 + (*text - '0');
			divisor *= point ? 10 : 1;
			digits = true;
		} else {
			break;
		}
	}
	*value /= divisor;
	return digits ? text : NULL;
}

/* Returns the end of the unit, which may be empty. */
static const char *parse_unit(const char *text, uint64_t *unit)
{
	*unit = 1;
	for (size_t i = 0; units[i]; i++) {
		if (strncasecmp(text, &units[i], 1) == 0) {
			*unit = KIB << (10 * i);
			text += text[1] == 'i' || text[1] == 'I' ? 2 : 1;
			break;
		}
	}
	return text + (*text == 'b' || *text == 'B');
}

int vm_size_parse(const char *name, const char *text, uint64_t whole, uint64_t *bytes)
{
	long double value;
	const char *rest = parse_number(skip_blanks(text), &value);
	uint64_t unit;

	if (rest && *skip_blanks(rest) == '%') {
		if (value > 100)
			return vm_fail(EINVAL, "%s: \"%.64s\" is more than 100%%", name, text);
		value = value * whole / 100;
		rest = skip_blanks(rest) + 1;
	} else if (rest) {
		rest = parse_unit(skip_blanks(rest), &unit);
		value *= unit;
	}
	if (!rest || *skip_blanks(rest))
		return vm_fail(EINVAL, "%s: \"%.64s\" is not a size: write 512M, 1.5G or 80%%",
			       name, text);
	if (!(value <= MAX_SIZE))
		return vm_fail(EINVAL, "%s: \"%.64s\" is too large for any machine", name, text);
	*bytes = (uint64_t)value;
	return 0;
}

struct vm_size_text vm_size_format(uint64_t bytes)
{
	struct vm_size_text out;
	size_t i = 0;
	uint64_t unit;

	if (bytes < KIB) {
		snprintf(out.text, sizeof(out.text), "%u B", (unsigned int)bytes);
		return out;
	}
	while (units[i + 1] && bytes >= MIB << (10 * i))
		i++;
	unit = KIB << (10 * i);
	snprintf(out.text, sizeof(out.text), "%.*f %ciB", bytes % unit ? 1 : 0,
		 (double)bytes / (double)unit, units[i]);
	return out;
}
