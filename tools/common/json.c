// SPDX-License-Identifier: MIT
/* Putting users' bytes into JSON, and taking values out. */
#include "common/json.h"

#include "base/text.h"

#define LONGEST_TEXT 4096

json_t *printable(const char *bytes)
{
	char text[VM_ESCAPED_SIZE(LONGEST_TEXT)];

	return json_stringn(text, vm_escape(text, sizeof(text), bytes, ""));
}
