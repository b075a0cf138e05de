// SPDX-License-Identifier: MIT
/* The module's sysfs files, for the tests that run in its guest. */
#include "support/module.h"

#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kmod/uapi/vmem.h"

#define SAMPLE_STRIDE 4100 /* so that the samples fall on every part of a 4 KiB page */

static int open_file(const char *file, int flags)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s%s", *file == '/' ? "" : VMEM_SYSFS_PATH "/", file);
	return open(path, flags | O_CLOEXEC);
}

/* Empty if the file cannot be read. */
static void read_text(const char *file, char *text, size_t size)
{
	int fd = open_file(file, O_RDONLY);
	ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);

	text[length < 0 ? 0 : length] = '\0';
	if (fd >= 0)
		close(fd);
}

int64_t field_of(const char *file, const char *label)
{
	char text[8192];
	const char *found;

	read_text(file, text, sizeof(text));
	found = *text ? strstr(text, label) : NULL;
	if (!found)
		fail_msg("cannot read %s from %s", label, file);
	return found ? strtoll(found + strlen(label), NULL, 10) : -1;
}

int64_t get(const char *file)
{
	return field_of(file, "");
}

void put_text(const char *file, const char *text)
{
	int fd = open_file(file, O_WRONLY);

	if (fd < 0 || write(fd, text, strlen(text)) < 0)
		fail_msg("cannot write %s to %s: %s", text, file, strerror(errno));
	close(fd);
}

void put(const char *file, int64_t value)
{
	char text[24];

	snprintf(text, sizeof(text), "%" PRId64, value);
	put_text(file, text);
}

static glob_t list_clients(void)
{
	glob_t found = { 0 };

	glob(VMEM_SYSFS_PATH "/clients/*", 0, NULL, &found);
	return found;
}

size_t count_clients(void)
{
	glob_t clients = list_clients();
	size_t count = clients.gl_pathc;

	globfree(&clients);
	return count;
}

const char *client_file(pid_t pid, const char *name)
{
	static char path[PATH_MAX];
	glob_t clients = list_clients();
	bool found = false;

	for (size_t i = 0; i < clients.gl_pathc && !found; i++) {
		char text[24];

		snprintf(path, sizeof(path), "%s/pid", clients.gl_pathv[i]);
		read_text(path, text, sizeof(text));
		found = strtol(text, NULL, 10) == pid;
		snprintf(path, sizeof(path), "%s/%s", clients.gl_pathv[i], name);
	}
	globfree(&clients);
	if (!found)
		fail_msg("process %d is no client of the module", pid);
	return path;
}

const char *pool_file(pid_t pid, const char *name)
{
	static char path[PATH_MAX];
	char pool[64];

	read_text(client_file(pid, "pool"), pool, sizeof(pool));
	snprintf(path, sizeof(path), "pools/%.*s/%s", (int)strcspn(pool, "\n"), pool, name);
	return path;
}

void be_patient(void)
{
	put("timeout_ms", PATIENCE_NS / 1000000);
	put("fault_timeout_ms", PATIENCE_NS / 1000000);
}

void cpu_write(char *addr, size_t pages, unsigned int version)
{
	for (char *page = addr; page < addr + pages * PAGE; page += PAGE) {
		uint64_t pair = word_of(page, version) * 0x100000001;

		for (size_t i = 0; i < PAGE / sizeof(pair); i++)
			((uint64_t *)page)[i] = pair;
	}
}

bool cpu_finds(const char *addr, size_t pages, unsigned int version)
{
	for (const char *page = addr; page < addr + pages * PAGE; page += PAGE) {
		uint32_t word = word_of(page, version);

		for (size_t at = 0; at < PAGE; at += SAMPLE_STRIDE)
			if (*(const volatile uint32_t *)(page + at) != word)
				return false;
	}
	return true;
}
