// SPDX-License-Identifier: MIT
/* The sentence that goes with a negative errno, one per thread. */
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char sentence[VM_ERROR_MAX];

void vm_error_set(const char *format, ...)
{
	char text[VM_ERROR_MAX];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	/* Paths and settings are users' text: keep it from steering the terminal that shows it. */
	for (char *c = text; *c; c++) {
		if ((unsigned char)*c < ' ' || *c == 0x7f)
			*c = '?';
		else if (*c == '\xc2' && ((unsigned char)c[1] & 0xe0) == 0x80) /* C1, in UTF-8 */
			c[0] = c[1] = '?';
	}
	memcpy(sentence, text, strlen(text) + 1);
}

const char *vm_error_text(void)
{
	return sentence;
}

void vm_error_save(struct vm_error *error, int code)
{
	error->code = code;
	memcpy(error->text, sentence, strlen(sentence) + 1);
}

int vm_error_raise(const struct vm_error *error)
{
	vm_error_set("%s", error->text);
	return error->code;
}
