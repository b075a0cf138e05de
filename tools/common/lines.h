/* SPDX-License-Identifier: MIT */
/* A text file or pipe, a line at a time, in UTF-8. */
#ifndef TOOLS_COMMON_LINES_H
#define TOOLS_COMMON_LINES_H

#include <iconv.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

struct lines {
	const char *name;
	uint64_t number; /* of the present line, from 1 */
	char *text;      /* without its line end */
	size_t length;

	FILE *file;
	char *raw;
	iconv_t from_utf16; /* null for UTF-8 */
	bool big_endian;
	bool after_cr;
};

/* A @path of "-" is the standard input. Call lines_close() whatever the result. */
int lines_open(struct lines *lines, const char *path);
void lines_close(struct lines *lines);

/* 1 with the next line, 0 at the end, or a negative errno. LF, CRLF and CR all end a line. */
int lines_next(struct lines *lines);

/* Puts "name:line: " before the present error's sentence, and returns @err. */
int error_at(const char *name, uint64_t line, int err);

struct escaped {
	char text[400];
};

/* The start of @text, with every byte outside printable ASCII written as \xNN. */
struct escaped escape(const char *text, size_t length);

#endif
