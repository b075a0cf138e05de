// SPDX-License-Identifier: MIT
/* The files that settings ask the library to write. */
#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/util.h"

/* Containers that share a directory have processes with equal ids. */
#define MOST_NAMESAKES 1000

static const enum vm_setting_id outputs[] = { VM_SET_STATS, VM_SET_TRACE, VM_SET_RECORD };

bool vm_output_expand(const char *pattern, char path[PATH_MAX])
{
	size_t length = 0;

	if (pattern[0] != '/') {
		if (!getcwd(path, PATH_MAX - 1))
			return false;
		length = strlen(path);
		path[length++] = '/';
	}
	for (; *pattern && length < PATH_MAX; pattern++) {
		if (pattern[0] == '%' && pattern[1] == 'p') {
			length += snprintf(path + length, PATH_MAX - length, "%d", (int)getpid());
			pattern++;
		} else {
			pattern += pattern[0] == '%' && pattern[1] == '%';
			path[length++] = *pattern;
		}
	}
	if (length >= PATH_MAX) {
		errno = ENAMETOOLONG;
		return false;
	}
	path[length] = '\0';
	return true;
}

/* The current directory, as a pattern that expands to it. */
static bool quote_directory(char pattern[2 * PATH_MAX])
{
	char here[PATH_MAX];

	if (!getcwd(here, sizeof(here)))
		return false;
	for (const char *at = here; *at; at++) {
		if (*at == '%')
			*pattern++ = '%';
		*pattern++ = *at;
	}
	*pattern = '\0';
	return true;
}

int vm_outputs_anchor(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(outputs); i++) {
		const char *given = vm_setting_text(outputs[i]);
		char here[2 * PATH_MAX], *pattern;
		int failed;

		if (!given || given[0] == '/')
			continue;
		if (!quote_directory(here))
			return vm_fail(ENOENT, "cannot find the current directory: %m");
		if (asprintf(&pattern, "%s/%s", here, given) < 0)
			return vm_fail(ENOMEM, "out of memory");
		failed = setenv(vm_settings[outputs[i]].variable, pattern, 1);
		free(pattern);
		if (failed)
			return vm_fail(ENOMEM, "out of memory");
	}
	return 0;
}

static bool writable(const char *pattern, char path[PATH_MAX])
{
	char copy[PATH_MAX];
	struct stat file;

	if (!vm_output_expand(pattern, path))
		return false;
	if (path[strlen(path) - 1] == '/' || (stat(path, &file) == 0 && S_ISDIR(file.st_mode))) {
		errno = EISDIR;
		return false;
	}
	if (access(path, W_OK) == 0)
		return true;
	snprintf(copy, sizeof(copy), "%s", path);
	return errno == ENOENT && access(dirname(copy), W_OK | X_OK) == 0;
}

int vm_output_check(enum vm_setting_id id, char path[PATH_MAX])
{
	const char *pattern = vm_setting_text(id);

	path[0] = '\0';
	if (!pattern || writable(pattern, path))
		return 0;
	return vm_fail(EINVAL, "%s (--%s): cannot write %.512s: %m", vm_settings[id].variable,
		       vm_settings[id].flag, pattern);
}

int vm_outputs_check(void)
{
	char path[PATH_MAX];
	int err = 0;

	for (size_t i = 0; i < ARRAY_SIZE(outputs) && !err; i++)
		err = vm_output_check(outputs[i], path);
	return err;
}

/* -1 with EWOULDBLOCK if another writer has it. */
static int claim(const char *path, int flags)
{
	int fd = vm_fd_above_stdio(
		open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY | flags, 0666));
	struct stat file;
	int err;

	if (fd < 0)
		return -1;
	/* A terminal or /dev/null is everybody's, and nothing should be made beside it. */
	if (fstat(fd, &file) == 0 && S_ISCHR(file.st_mode))
		return fd;
	/* Some filesystems have no locks. A pipe cannot be truncated, and need not be. */
	if ((flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
	    (ftruncate(fd, 0) == 0 || errno == EINVAL))
		return fd;
	err = errno;
	close(fd);
	errno = err;
	return -1;
}

int vm_output_claim(const char *path, int flags)
{
	int fd = claim(path, flags);

	for (int try = 1; fd < 0 && errno == EWOULDBLOCK && try <= MOST_NAMESAKES; try++) {
		char own[PATH_MAX + 32];

		if (try == 1)
			snprintf(own, sizeof(own), "%s.%d", path, (int)getpid());
		else
			snprintf(own, sizeof(own), "%s.%d.%d", path, (int)getpid(), try);
		fd = claim(own, flags);
	}
	return fd;
}
