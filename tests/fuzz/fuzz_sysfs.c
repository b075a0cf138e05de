// SPDX-License-Identifier: MIT
/* The module's files, parted by form feeds in the order of reading: what they hold stays text. */
#include <fcntl.h>
#include <unistd.h>

#include "fuzz/fuzz.h"
#include "top/sysfs.h"

#define TREE "tests/fuzz/sysfs"

static struct input input;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
int __real_open(const char *path, int flags, mode_t mode);
int __wrap_open(const char *path, int flags, mode_t mode);

/* An empty part stands for a good number, so that the later files are reached. */
int __wrap_open(const char *path, int flags, mode_t mode)
{
	char *text;
	int fd;

	if (strncmp(path, TREE, strlen(TREE)) != 0)
		return __real_open(path, flags, mode);
	text = take_text(&input, '\f');
	fd = *text ? descriptor_of(text, strlen(text)) : descriptor_of("1\n", 2);
	free(text);
	return fd;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void check_members(json_t *list)
{
	const char *key;
	json_t *value;

	CHECK(json_array_size(list) == 1);
	json_object_foreach(json_array_get(list, 0), key, value) {
		if (json_is_string(value))
			CHECK(is_printable(json_string_value(value)));
		else
			CHECK(json_is_integer(value) || json_is_null(value) ||
			      strcmp(key, "rules") == 0);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	json_t *snapshot;
	int err;

	input = (struct input){ data, size };
	sysfs_root = TREE;
	err = sysfs_snapshot(&snapshot);
	if (err) {
		CHECK(err == -EBADMSG && !snapshot && is_printable(vm_error_text()));
		return 0;
	}
	check_members(json_object_get(snapshot, "pools"));
	check_members(json_object_get(snapshot, "clients"));
	json_decref(snapshot);
	return 0;
}
