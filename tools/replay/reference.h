/* SPDX-License-Identifier: MIT */
/* Decode attention on the CPU, which shares no code with the kernels. */
#ifndef TOOLS_REPLAY_REFERENCE_H
#define TOOLS_REPLAY_REFERENCE_H

#include "replay/values.h"

/* Floats that reference_attend() needs at @out. */
static inline size_t reference_room(const struct shape *shape)
{
	return shape_row(shape, TENSOR_Q) + shape->q_heads;
}

/* Attends from the last token of @history over all of it; @out starts with [q_heads][head_dim]. */
void reference_attend(const struct values *values, const struct history *history, uint32_t layer,
		      float *out);

/*
 * The largest error of any head of @got, as a multiple of the tolerance: above 1 is a mismatch,
 * and a NaN in @got gives infinity. *@head says which.
 */
double reference_compare(const struct shape *shape, const float *expected, const uint16_t *got,
			 uint32_t *head);

#endif
