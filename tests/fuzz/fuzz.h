/* SPDX-License-Identifier: MIT */
/* What the libFuzzer targets share. Each is one file, tests/fuzz/fuzz_NAME.c. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define CHECK(condition) ((condition) ? (void)0 : fuzz_failed(__FILE__, __LINE__, #condition))
__attribute__((noreturn)) void fuzz_failed(const char *file, int line, const char *condition);

/* What is left of an input. Past its end everything reads as zeros, or as empty. */
struct input {
	const uint8_t *next;
	size_t left;
};

uint64_t take_number(struct input *input, size_t bytes);

/* The bytes up to the next @separator, as a string to free(). */
char *take_text(struct input *input, char separator);

/* A descriptor, or a path, of a file that holds these bytes. The path lasts until the next call. */
int descriptor_of(const void *data, size_t size);
const char *path_of(const void *data, size_t size);

bool is_printable(const char *text);

#endif
