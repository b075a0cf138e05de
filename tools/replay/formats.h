/* SPDX-License-Identifier: MIT */
/* The readers of each trace format, and what they share. */
#ifndef TOOLS_REPLAY_FORMATS_H
#define TOOLS_REPLAY_FORMATS_H

#include "common/lines.h"
#include "replay/trace.h"

enum field {
	FIELD_PROMPT,
	FIELD_REPLY,
	FIELD_TIME,
	FIELD_OTHER,
};

/* What a column's or a key's name means, whatever its letter case, spaces and underscores. */
enum field field_named(const char *name, size_t length);

/* Reads a count of tokens; an error calls it @name. @group may part the thousands, or is 0. */
int field_count(const char *name, const char *text, size_t length, char group, uint32_t *count);

int trace_add(struct trace *trace, const struct request *request);

/* Each starts at the present line of @lines, and stops at @limit requests. */
int read_csv(struct trace *trace, struct lines *lines, uint64_t limit);
int read_jsonl(struct trace *trace, struct lines *lines, uint64_t limit);

#endif
