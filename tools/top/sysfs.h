/* SPDX-License-Identifier: MIT */
/* The module's sysfs tree, as the commands read and write it. */
#ifndef TOOLS_TOP_SYSFS_H
#define TOOLS_TOP_SYSFS_H

#include <jansson.h>

#include "cli/flags.h"

extern const char *sysfs_root;

#define FLAG_SYSFS FLAG_TEXT("sysfs", &sysfs_root, "DIR", "where the module's files are")

/*
 * The whole tree, with its files' names as keys: see docs/observing.md. "max" and "default" are
 * null. Its strings are printable ASCII. A client, pool or rule that goes while it is read is left
 * out.
 */
int sysfs_snapshot(json_t **snapshot);

/* One file under the root, as a snapshot would have it; null, with errno set, if it is unreadable.
 */
json_t *sysfs_read_number(const char *file);

/* 0, or the kernel's negative errno, with no sentence. */
int sysfs_write(const char *file, const char *text);

/* @bytes as a JSON string, with \xNN for each that is not printable ASCII. */
json_t *printable(const char *bytes);

static inline const char *text_at(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

/* The value at @key, or with @part the one at that key inside it. */
static inline json_t *value_at(const json_t *object, const char *key, const char *part)
{
	json_t *value = json_object_get(object, key);

	return part ? json_object_get(value, part) : value;
}

static inline json_int_t number_at(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

#endif
