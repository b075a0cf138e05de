// SPDX-License-Identifier: MIT
/* A treap: a search tree by key, and a heap by the key's hash, which keeps it shallow. */
#include "base/tree.h"

#include "base/util.h"

static bool outranks(const struct vm_tree *node, const struct vm_tree *other)
{
	return vm_mix(node->key) > vm_mix(other->key);
}

static struct vm_tree **toward(struct vm_tree *node, uint64_t key)
{
	return key < node->key ? &node->below : &node->above;
}

void vm_tree_insert(struct vm_tree **root, struct vm_tree *node, uint64_t key)
{
	struct vm_tree **below = &node->below, **above = &node->above;

	node->key = key;
	while (*root && outranks(*root, node))
		root = toward(*root, key);
	/* What hung there is split between the node's two sides. */
	for (struct vm_tree *rest = *root; rest; rest = *toward(rest, key)) {
		if (rest->key < key) {
			*below = rest;
			below = &rest->above;
		} else {
			*above = rest;
			above = &rest->below;
		}
	}
	*below = NULL;
	*above = NULL;
	*root = node;
}

void vm_tree_remove(struct vm_tree **root, const struct vm_tree *node)
{
	struct vm_tree *below = node->below, *above = node->above;

	while (*root != node)
		root = toward(*root, node->key);
	while (below && above) {
		if (outranks(below, above)) {
			*root = below;
			root = &below->above;
			below = *root;
		} else {
			*root = above;
			root = &above->below;
			above = *root;
		}
	}
	*root = below ? below : above;
}

struct vm_tree *vm_tree_floor(struct vm_tree *root, uint64_t key)
{
	struct vm_tree *found = NULL;

	for (; root; root = *toward(root, key))
		if (root->key <= key)
			found = root;
	return found;
}
