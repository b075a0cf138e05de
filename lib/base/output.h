/* SPDX-License-Identifier: MIT */
/* The files that settings ask the library to write. */
#ifndef VM_BASE_OUTPUT_H
#define VM_BASE_OUTPUT_H

#include <limits.h>
#include <stdbool.h>

/*
 * Makes the path absolute, since the program may change directory, and fills in each %p. False,
 * with errno set, if it cannot.
 */
bool vm_output_expand(const char *pattern, char path[PATH_MAX]);

/* vm_output_expand(), and then whether a file could be written there. It makes none. */
bool vm_output_writable(const char *pattern, char path[PATH_MAX]);

/* Refuses a variable whose file could not be written. */
int vm_outputs_check(void);

/*
 * Opens @path, empty, for this writer alone. While another has it, takes PATH.PID instead, and then
 * PATH.PID.2 and so on. @flags are added to open()'s. -1, with errno set, on failure.
 */
int vm_output_claim(const char *path, int flags);

#endif
