/* SPDX-License-Identifier: MIT */
/* An intrusive search tree on distinct 64-bit keys, which never allocates. Null is an empty one. */
#ifndef VM_BASE_TREE_H
#define VM_BASE_TREE_H

#include <stdint.h>

struct vm_tree {
	struct vm_tree *below;
	struct vm_tree *above;
	uint64_t key;
};

/* Each takes logarithmic time, in whatever order the keys come. */
void vm_tree_insert(struct vm_tree **root, struct vm_tree *node, uint64_t key);
void vm_tree_remove(struct vm_tree **root, const struct vm_tree *node);

/* The node with the greatest key that is at most @key, or null. */
struct vm_tree *vm_tree_floor(struct vm_tree *root, uint64_t key);

#endif
