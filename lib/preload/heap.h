/* SPDX-License-Identifier: MIT */
/* Packs allocations into regions. A page is committed for as long as any allocation touches it. */
#ifndef VM_PRELOAD_HEAP_H
#define VM_PRELOAD_HEAP_H

#include <stdbool.h>
#include <stdint.h>

#include "base/list.h"

/* A run of a region's addresses, taken or free. Two free ones never touch. */
struct shim_block {
	uint64_t start;
	uint64_t size;
	struct shim_block *below; /* NULL at the region's ends */
	struct shim_block *above;
	struct vm_list in_bin; /* linked while it is free */
};

struct shim_heap {
	struct shim_device *device;
	unsigned int flags;
	uint64_t page;
	uint64_t region_size;
	struct vm_list bins[64]; /* by the highest bit of the size */
};

/* The caller serialises all calls. */
void shim_heap_init(struct shim_heap *heap, struct shim_device *device, bool bulk);

/* Every block must have been given back. The regions are left to vmem_close(). */
void shim_heap_close(struct shim_heap *heap);

/* A block is aligned to any power of two, up to a page, that divides all sizes in the heap. */
int shim_heap_take(struct shim_heap *heap, uint64_t size, struct shim_block **taken);

/* No work may still use the block. */
void shim_heap_give(struct shim_heap *heap, struct shim_block *block);

#endif
