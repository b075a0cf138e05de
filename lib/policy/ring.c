// SPDX-License-Identifier: MIT
/* The sizes of pages and of a level's ring. Each byte of ring is a byte more to fetch in a cycle.
 */
#include "policy/ring.h"

#include <string.h>
#include <vmem/vmem.h>

#include "policy/level.h"

#define LARGEST_PAGE (32 * MIB) /* where a copy's cost dwarfs a mapping's */
#define WIDEST_LEAST_RING (256 * MIB)
#define EPOCH_CYCLES 4 /* how long a ring must be too large before it shrinks */

/* Shares of the capacity. */
#define OVERLAP_SHARE 10  /* the most that a sweep sets aside for prefetch */
#define MODEST_SHARE 12   /* a lease that streams no more has its own pages within that too */
#define PREFETCH_SHARE 16 /* the most for prefetch outside a sweep */

#define OVERFLOW_SHARE 16 /* what a deeper queue of copies may add to the bytes that must move */

uint32_t vm_large_page(uint64_t limit)
{
	uint64_t size = VMEM_PAGE_SIZE;

	while (size < LARGEST_PAGE && 2 * size <= limit / 8)
		size *= 2;
	return size;
}

uint64_t vm_least_device_ring(uint64_t limit)
{
	return vm_max(vm_min(limit / 32, WIDEST_LEAST_RING), 2 * VMEM_PAGE_SIZE);
}

static uint64_t least_ring(const struct vm_level *level)
{
	uint64_t overflow = level->known_bytes - vm_min(level->known_bytes, level->now.capacity);

	/* Pages that never come back are no overflow. */
	if (!level->gauge.cycle)
		overflow = 0;
	return vm_min(level->gauge.least,
		      vm_max(2 * level->gauge.largest_lease, overflow / OVERFLOW_SHARE));
}

/*
 * In a sweep the ring holds what one lease streams, and what the next ones prefetch meanwhile.
 * Otherwise a lease's own pages are fixed.
 */
static uint64_t ring_needed(const struct vm_level *level)
{
	const uint64_t *reloaded = level->gauge.reloaded, capacity = level->now.capacity;
	uint64_t need = reloaded[0] + vm_min(reloaded[1] + reloaded[2], capacity / OVERLAP_SHARE);

	if (level->pattern.kind == VM_CHANCE)
		return 0;
	if (level->pattern.kind != VM_SWEEP)
		need = vm_min(2 * reloaded[0], capacity / PREFETCH_SHARE);
	else if (reloaded[0] <= capacity / MODEST_SHARE)
		need = vm_min(need, capacity / OVERLAP_SHARE);
	return vm_max(need, least_ring(level));
}

static void end_epoch(struct vm_level *level)
{
	struct vm_ring_gauge *gauge = &level->gauge;

	/* Every change moves pages between the classes, so small ones are not made. */
	if (gauge->epoch_need < level->ring / 2)
		level->ring = gauge->epoch_need;
	gauge->largest_lease = gauge->epoch_lease;
	gauge->epoch_start = level->now.clock;
	gauge->epoch_need = 0;
	gauge->epoch_lease = 0;
}

void vm_ring_resize(struct vm_level *level)
{
	struct vm_ring_gauge *gauge = &level->gauge;
	uint64_t need;

	gauge->epoch_lease = vm_max(gauge->epoch_lease, level->lease_bytes);
	gauge->largest_lease = vm_max(gauge->largest_lease, level->lease_bytes);
	need = ring_needed(level);
	level->ring = vm_max(level->ring, need);
	gauge->epoch_need = vm_max(gauge->epoch_need, need);
	if (level->now.clock - gauge->epoch_start >
	    EPOCH_CYCLES * vm_max(gauge->cycle, level->now.capacity))
		end_epoch(level);
	if (gauge->reloaded[0])
		gauge->mean_reloaded = (7 * gauge->mean_reloaded + gauge->reloaded[0]) / 8;
	gauge->reloaded[2] = gauge->reloaded[1];
	gauge->reloaded[1] = gauge->reloaded[0];
	gauge->reloaded[0] = 0;
}

void vm_ring_reset(struct vm_level *level)
{
	level->ring = 0;
	level->gauge.epoch_need = 0;
	memset(level->gauge.reloaded, 0, sizeof(level->gauge.reloaded));
}

bool vm_ring_strained(const struct vm_level *level, const struct vm_entry *entry)
{
	const struct vm_ring_gauge *gauge = &level->gauge;

	return gauge->mean_reloaded && gauge->reloaded[0] &&
	       gauge->reloaded[0] + entry->size >
		       vm_max(level->now.capacity / PREFETCH_SHARE, 3 * gauge->mean_reloaded);
}
