// SPDX-License-Identifier: MIT
/* Reads Mooncake's traces: a JSON object a line, with two lengths and perhaps hash_ids. */
#include "replay/formats.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/util.h"

static const char *const names[] = { "input_length", "output_length" };

static int read_count(const char *name, const json_t *value, uint32_t *count)
{
	char number[32], *text;
	int err;

	if (json_is_string(value))
		return field_count(name, json_string_value(value), json_string_length(value), 0,
				   count);
	if (json_is_number(value)) {
		snprintf(number, sizeof(number), "%.15g", json_number_value(value));
		return field_count(name, number, strlen(number), 0, count);
	}
	text = json_dumps(value, JSON_ENCODE_ANY);
	err = vm_fail(EINVAL, "%s is %s, not a number", name,
		      text ? escape(text, strlen(text)).text : "too large");
	free(text);
	return err;
}

static int read_id(const json_t *value, uint64_t *id)
{
	double number = json_number_value(value);

	if (json_is_string(value))
		*id = XXH3_64bits(json_string_value(value), json_string_length(value));
	else if (json_is_number(value))
		*id = XXH3_64bits(&number, sizeof(number));
	else
		return vm_fail(EINVAL, "hash_ids holds something that is no number and no string");
	return 0;
}

static int read_ids(const json_t *ids, struct request *request)
{
	uint64_t chain = 0;

	if (!ids || json_is_null(ids))
		return 0;
	if (!json_is_array(ids))
		return vm_fail(EINVAL, "hash_ids is not a list");
	if (json_array_size(ids) > request->prompt / TRACE_BLOCK_TOKENS + 1)
		return vm_fail(EINVAL,
			       "%zu hash_ids are too many for %u tokens: each stands for %d",
			       json_array_size(ids), request->prompt, TRACE_BLOCK_TOKENS);
	request->blocks = vm_min(json_array_size(ids), request->prompt / TRACE_BLOCK_TOKENS);
	if (!request->blocks)
		return 0;
	request->ids = calloc(request->blocks, 2 * sizeof(*request->ids));
	if (!request->ids)
		return vm_fail(ENOMEM, "out of memory for the trace: lower --requests");
	for (uint32_t i = 0; i < request->blocks; i++) {
		int err = read_id(json_array_get(ids, i), &request->ids[i]);

		if (err)
			return err;
		chain = vm_mix(chain + request->ids[i]);
		request->ids[request->blocks + i] = chain;
	}
	return 0;
}

static int read_object(json_t *object, struct request *request)
{
	uint32_t *counts[] = { &request->prompt, &request->reply };
	const json_t *values[] = { NULL, NULL };
	int err = 0;

	if (!json_is_object(object))
		return vm_fail(EINVAL, "the line is not a JSON object");
	for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
		const char *key = json_object_iter_key(at);
		enum field field = field_named(key, strlen(key));

		if (field > FIELD_REPLY)
			continue;
		if (values[field])
			return vm_fail(EINVAL, "%s is given twice", names[field]);
		values[field] = json_object_iter_value(at);
	}
	for (int field = FIELD_PROMPT; field <= FIELD_REPLY && !err; field++) {
		if (!values[field])
			return vm_fail(EINVAL, "the request has no %s", names[field]);
		err = read_count(names[field], values[field], counts[field]);
	}
	return err ? err : read_ids(json_object_get(object, "hash_ids"), request);
}

static int read_line(struct trace *trace, const struct lines *lines)
{
	struct request request = { .line = lines->number };
	json_error_t error;
	json_t *object;
	int err;

	if (strspn(lines->text, " \t") == lines->length)
		return 0;
	/* Integers as reals: a hash in another field may need all 64 bits. */
	object = json_loadb(lines->text, lines->length,
			    JSON_REJECT_DUPLICATES | JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL,
			    &error);
	if (!object)
		return vm_fail(EINVAL, "column %d: %s; each line must be one JSON object",
			       error.column, escape(error.text, strlen(error.text)).text);
	err = read_object(object, &request);
	json_decref(object);
	if (!err)
		err = trace_add(trace, &request);
	if (err)
		free(request.ids);
	return err;
}

int read_jsonl(struct trace *trace, struct lines *lines, uint64_t limit)
{
	int more;

	do {
		int err = read_line(trace, lines);

		if (err)
			return error_at(lines->name, lines->number, err);
		more = trace->count < limit ? lines_next(lines) : 0;
	} while (more > 0);
	return more;
}
