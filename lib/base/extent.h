/* SPDX-License-Identifier: MIT */
/* A run of addresses, and tsearch() sets of runs that do not overlap. */
#ifndef VM_BASE_EXTENT_H
#define VM_BASE_EXTENT_H

#include <search.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

struct vm_extent {
	uint64_t start;
	uint64_t end;
};

/* For structs that begin with an extent. Those that overlap are equal. */
static inline int vm_extents_compare(const void *left, const void *right)
{
	const struct vm_extent *a = left, *b = right;

	return (a->start >= b->end) - (a->end <= b->start);
}

/* Some member of @set that overlaps a range, or NULL. */
static inline void *vm_extents_find(void *const *set, uint64_t start, uint64_t end)
{
	struct vm_extent key = { start, end };
	void **found = start < end ? tfind(&key, set, vm_extents_compare) : NULL;

	return found ? *found : NULL;
}

/* Adds a bare extent, for free() to end. False if it overlaps a member, or RAM is short. */
static inline bool vm_extents_add(void **set, uint64_t start, uint64_t end)
{
	struct vm_extent *extent = malloc(sizeof(*extent));
	void **added;

	if (!extent)
		return false;
	*extent = (struct vm_extent){ start, end };
	added = tsearch(extent, set, vm_extents_compare);
	if (added && *added == extent)
		return true;
	free(extent);
	return false;
}

#endif
