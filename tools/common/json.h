/* SPDX-License-Identifier: MIT */
/* Putting users' bytes into JSON, and taking values out. */
#ifndef TOOLS_COMMON_JSON_H
#define TOOLS_COMMON_JSON_H

#include <jansson.h>

/* The first 4096 of @bytes as a JSON string, with \xNN for each that is not printable ASCII. */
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
