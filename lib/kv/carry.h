/* SPDX-License-Identifier: MIT */
/*
 * Scratch memory for the partial result of a sequence that takes more than one lease. Unlike a
 * workspace it is held while its call waits for pages, so nobody waits for one.
 */
#ifndef VM_KV_CARRY_H
#define VM_KV_CARRY_H

#include <pthread.h>

#include "kv/launch.h"

#define VM_KV_CARRY_UNITS 32

struct vm_kv_carries {
	const struct vm_cuda *cu;
	CUdeviceptr address;
	uint64_t unit_bytes;
	pthread_mutex_t lock;
	uint64_t taken;                  /* a bit for each unit */
	CUevent idle[VM_KV_CARRY_UNITS]; /* each is its taker's, and made by the first */
};

struct vm_kv_carry {
	struct vm_carry state;
	uint64_t units;
};

void vm_kv_carries_init(struct vm_kv_carries *pool, const struct vm_cuda *cu, CUdeviceptr address,
			uint64_t bytes);

/* Also takes a pool that is all zeros. */
void vm_kv_carries_destroy(struct vm_kv_carries *pool);

/*
 * Fills a zeroed @carry, for work on @stream under a lease of the cache's overhead, and leaves one
 * that is filled as it is. -E2BIG if the pool is too small, -EBUSY if other calls have taken it.
 */
int vm_kv_carry_take(struct vm_kv_carries *pool, uint64_t bytes, CUstream stream,
		     struct vm_kv_carry *carry);

/* Gives back whatever @carry holds. */
void vm_kv_carry_give(struct vm_kv_carries *pool, CUstream stream, struct vm_kv_carry *carry);

#endif
