/* SPDX-License-Identifier: MIT */
/* Seeded contents for KV caches, and attention over them, computed plainly on the CPU. */
#ifndef TESTS_SUPPORT_KV_VALUES_H
#define TESTS_SUPPORT_KV_VALUES_H

#include <vmem/kv.h>

enum kv_half { KV_KEY, KV_VALUE };

/* A token's K or V is a function of its tag; tag 0 is zeros. @count is a multiple of 4. */
void kv_values(enum vmem_dtype dtype, uint64_t tag, enum kv_half half, uint16_t *values,
	       size_t count);

double kv_to_double(enum vmem_dtype dtype, uint16_t bits);

struct kv_bounds {
	double value;
	double error; /* the most that rounding to the cache's type can explain */
};

/* One sequence's attention. @q and @out are [q_heads][head_dim]. */
void kv_reference(const struct vmem_kv_config *config, const struct vmem_kv_query *query,
		  const uint64_t *tags, uint32_t tokens, const uint16_t *q, struct kv_bounds *out);

#endif
