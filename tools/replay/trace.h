/* SPDX-License-Identifier: MIT */
/* A request trace: the lengths of each request's prompt and reply, and which prompts start alike.
 */
#ifndef TOOLS_REPLAY_TRACE_H
#define TOOLS_REPLAY_TRACE_H

#include <stddef.h>
#include <stdint.h>

/* Of a prompt, and of a reply: their sum fits the 31 bits of a sequence's length. */
#define TRACE_TOKENS_MAX 1000000000

#define TRACE_BLOCK_TOKENS 512 /* that one of Mooncake's hash_ids stands for */

struct request {
	uint64_t line;
	uint32_t prompt; /* tokens */
	uint32_t reply;
	uint32_t blocks; /* whole ones at the start of the prompt that have ids */
	uint64_t *ids;   /* those, and then for each a digest of the chain of ids up to it */
};

struct trace {
	const char *name; /* for messages */
	struct request *requests;
	size_t count;
	size_t room;
};

/*
 * Reads the first @limit requests, and nothing after them, from Azure CSV or Mooncake JSONL. A
 * @path of "-" is the standard input. A trace with no request is an error.
 */
int trace_read(struct trace *trace, const char *path, uint64_t limit);
void trace_free(struct trace *trace);

#endif
