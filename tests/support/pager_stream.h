/* SPDX-License-Identifier: MIT */
/*
 * Work that tests queue on a stream: writes, checks and hold-ups. Any thread may call these, so
 * they report a problem where a test would assert.
 */
#ifndef TESTS_SUPPORT_PAGER_STREAM_H
#define TESTS_SUPPORT_PAGER_STREAM_H

#include "support/gpu.h"

/* How long a test waits for what should happen at once, on a machine that may be very busy. */
#define PATIENCE_NS ((uint64_t)60 * 1000000000)

struct stream {
	CUstream handle;
	unsigned char *landing; /* a pinned page, where checks copy to */
};

/* In the current context. */
void stream_create(struct stream *stream);
void stream_destroy(struct stream *stream);

/* Only the first problem is kept. take_problem() gives it, or NULL, and forgets it. */
void report_problem(const char *format, ...) __attribute__((format(printf, 1, 2)));
bool has_problem(void);
const char *take_problem(void);

void queue_bytes(struct stream *stream, void *addr, size_t size, unsigned char byte);
void queue_words(struct stream *stream, void *addr, size_t size, uint32_t word);

/* Checks, in stream order, that at most a page at @addr repeats the @period bytes of @pattern. */
void queue_expect(struct stream *stream, const void *addr, size_t size, const void *pattern,
		  size_t period);

/* Stands for a slow kernel: what does not wait for it has ample time to overtake it. */
void queue_stall(CUstream stream);

/* Holds @stream until open_gate(). If that does not come, it gives up and reports a problem. */
void queue_gate(struct stream *stream);
void open_gate(void);

#endif
