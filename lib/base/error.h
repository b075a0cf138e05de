/* SPDX-License-Identifier: MIT */
/* The sentence that goes with a negative errno, one per thread. */
#ifndef VM_BASE_ERROR_H
#define VM_BASE_ERROR_H

#include <errno.h>

#define VM_ERROR_MAX 1024

/* A failure on its way from the thread that met it to the one that must hear of it. */
struct vm_error {
	int code; /* 0 or a negative errno */
	char text[VM_ERROR_MAX];
};

/* The arguments may include vm_error_text() itself, to add context. */
void vm_error_set(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *vm_error_text(void);

/* Sets the sentence and yields -@code: `return vm_fail(EINVAL, "...")`. */
#define vm_fail(code, ...) (vm_error_set(__VA_ARGS__), -(code))

/* Stores @code (negative) and this thread's sentence; vm_error_raise() gives both back. */
void vm_error_save(struct vm_error *error, int code);
int vm_error_raise(const struct vm_error *error);

#endif
