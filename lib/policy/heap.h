/* SPDX-License-Identifier: MIT */
/* An intrusive pairing heap, highest key first. It allocates nothing. A null root is empty. */
#ifndef VM_POLICY_HEAP_H
#define VM_POLICY_HEAP_H

#include "base/util.h"

struct vm_heap {
	struct vm_heap *child;
	struct vm_heap *next;
	struct vm_heap *previous; /* a first child's is its parent */
	uint64_t key;
};

void vm_heap_insert(struct vm_heap **root, struct vm_heap *node, uint64_t key);

/* @node must be in the heap. Takes O(log n) time, amortised. */
void vm_heap_remove(struct vm_heap **root, struct vm_heap *node);

#endif
