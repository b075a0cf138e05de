// SPDX-License-Identifier: MIT
/* The index of allocations by address, and of the uploads in each. */
#include "preload/books.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "preload/record.h"

struct vm_list shim_allocations = { &shim_allocations, &shim_allocations };
static void *by_address;
static uint64_t next_id;
static _Atomic uint64_t lowest = UINT64_MAX, highest;

int shim_compare_keys(const void *left, const void *right)
{
	uint64_t a, b;

	memcpy(&a, left, sizeof(a));
	memcpy(&b, right, sizeof(b));
	return (a > b) - (a < b);
}

void *shim_find_key(void *const *set, uint64_t key)
{
	void **found = tfind(&key, set, shim_compare_keys);

	return found ? *found : NULL;
}

/* Ranges that overlap are equal. */
static int compare_ranges(const void *left, const void *right)
{
	const struct shim_range *a = left, *b = right;

	return (a->start >= b->end) - (a->end <= b->start);
}

static void *find_range(void *const *set, uint64_t start, uint64_t end)
{
	struct shim_range key = { start, end };
	void **found = start < end ? tfind(&key, set, compare_ranges) : NULL;

	return found ? *found : NULL;
}

bool shim_books_add(struct shim_allocation *allocation)
{
	void **added = tsearch(allocation, &by_address, compare_ranges);

	if (!added || *added != allocation)
		return false;
	allocation->id = next_id++;
	vm_list_push_back(&shim_allocations, &allocation->link);
	lowest = vm_min(lowest, allocation->range.start);
	highest = vm_max(highest, allocation->range.end);
	shim_record_alloc(allocation->id, shim_size_of(allocation));
	return true;
}

void shim_books_remove(struct shim_allocation *allocation)
{
	tdelete(allocation, &by_address, compare_ranges);
	vm_list_remove(&allocation->link);
	tdestroy(allocation->uploads, free);
	allocation->uploads = NULL;
	allocation->uploaded = 0;
	shim_record_free(allocation->id);
}

struct shim_allocation *shim_books_first(uint64_t start, uint64_t end)
{
	struct shim_allocation *first = NULL, *lower;

	while ((lower = find_range(&by_address, start, first ? first->range.start : end)))
		first = lower;
	return first;
}

struct shim_allocation *shim_books_at(uint64_t address)
{
	return find_range(&by_address, address, address + 1);
}

bool shim_books_may_hold(uint64_t address)
{
	return address >= lowest && address < highest;
}

void shim_books_upload(struct shim_allocation *allocation, struct shim_range range)
{
	struct shim_range *kept = find_range(&allocation->uploads, range.start, range.end), *other;

	if (kept && kept->start <= range.start && kept->end >= range.end)
		return;
	kept = malloc(sizeof(*kept));
	if (!kept)
		return;
	while ((other = find_range(&allocation->uploads, range.start, range.end))) {
		range = (struct shim_range){ vm_min(range.start, other->start),
					     vm_max(range.end, other->end) };
		allocation->uploaded -= other->end - other->start;
		tdelete(other, &allocation->uploads, compare_ranges);
		free(other);
	}
	*kept = range;
	if (tsearch(kept, &allocation->uploads, compare_ranges))
		allocation->uploaded += range.end - range.start;
	else
		free(kept);
}

const struct shim_range *shim_books_uploaded(const struct shim_allocation *allocation,
					     uint64_t address)
{
	if (allocation->uploaded * 10 < shim_size_of(allocation) * 9)
		return NULL;
	return find_range(&allocation->uploads, address, address + 1);
}
