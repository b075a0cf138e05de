// SPDX-License-Identifier: MIT
/* With --wrap=open: each file that is opened under a directory holds the input's next part. */
#include "fuzz/served.h"

#include <fcntl.h>

static const char *served;
static struct input input;

void serve_files(const char *directory, const void *data, size_t size)
{
	served = directory;
	input = (struct input){ data, size };
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
int __real_open(const char *path, int flags, mode_t mode);
int __wrap_open(const char *path, int flags, mode_t mode);

int __wrap_open(const char *path, int flags, mode_t mode)
{
	char *text;
	int fd;

	if (!served || strncmp(path, served, strlen(served)) != 0)
		return __real_open(path, flags, mode);
	text = take_text(&input, '\f');
	fd = *text ? descriptor_of(text, strlen(text)) : descriptor_of("1\n", 2);
	free(text);
	return fd;
}
/* NOLINTEND(bugprone-reserved-identifier) */
