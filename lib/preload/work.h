/* SPDX-License-Identifier: MIT */
/* A launch or a copy on its way through the gate. */
#ifndef VM_PRELOAD_WORK_H
#define VM_PRELOAD_WORK_H

#include "preload/names.h"
#include "preload/timer.h"

/* What is known of a kernel's speed: see place.c. */
struct shim_sample {
	uint64_t key;
	double pass_ns; /* one pass over the host memory that it names; 0 if it names none */
	struct shim_timer timer;
};

struct shim_work {
	CUstream stream;
	bool inside;      /* the gate */
	bool overflowing; /* some page is off its device */
	bool watched;     /* the caller is to fill `names`, and call shim_work_place() */

	/* Only if it is watched: */
	struct shim_sample sample;
	struct shim_timer traced;
	struct shim_names names;
};

/* shim_work_end() must follow, whatever these give. A copy is always watched, for its uploads. */
CUresult shim_work_begin(struct shim_work *work, CUstream stream, bool is_copy);
CUresult shim_work_place(struct shim_work *work);
void shim_work_end(struct shim_work *work, CUresult result);

/* How many of @count elements of @width bytes have one kind of backing at both ends. */
size_t shim_work_piece(const struct shim_work *work, uint64_t to, uint64_t from, size_t count,
		       size_t width);

/* place.c. The first tells the pagers of the work, and may leave the gate to move pages. */
CUresult shim_place(struct shim_work *work);
void shim_sample_keep(struct shim_sample *sample);
CUresult shim_code_unloading(void);

#endif
