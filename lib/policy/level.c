// SPDX-License-Identifier: MIT
/* Which pages a tier gives up. */
#include "policy/level.h"

#include <string.h>

#define GOLDEN_RATIO 0x9e3779b97f4a7c15 /* the fraction, in 64 bits */
#define EPOCH_CYCLES 4                  /* how long a ring must be too large before it shrinks */
#define HOT_TRIES 4                     /* hot pages that one use may move out of the way */

void vm_entry_init(struct vm_entry *entry, uint32_t size, uint64_t ordinal)
{
	*entry = (struct vm_entry){ .size = size, .rank = (ordinal * GOLDEN_RATIO) >> 56 };
}

void vm_level_init(struct vm_level *level, uint64_t least_ring, bool ring_follows_leases)
{
	memset(level, 0, sizeof(*level));
	vm_list_init(&level->streamed);
	vm_list_init(&level->predicted);
	vm_list_init(&level->hinted);
	vm_list_init(&level->fixed);
	for (int rank = 0; rank < VM_RANKS; rank++)
		vm_list_init(&level->ranks[rank]);
	level->ring = least_ring;
	level->least_ring = least_ring;
	level->ring_follows_leases = ring_follows_leases;
}

void vm_level_abolish_ring(struct vm_level *level)
{
	level->ring = 0;
	level->ring_follows_leases = false;
}

static struct vm_entry *entry_at(const struct vm_list *head, const struct vm_list *link)
{
	return link == head ? NULL : container_of(link, struct vm_entry, order);
}

static struct vm_entry *front(const struct vm_list *head)
{
	return entry_at(head, head->next);
}

static int rank_of(const struct vm_entry *entry)
{
	return entry->hot ? 0 : entry->rank;
}

static uint64_t age_of(const struct vm_level *level, const struct vm_entry *entry)
{
	return level->now.clock - entry->last_use;
}

/* The fixed entry of highest rank, not above @rank; of those, the one used last. */
static struct vm_entry *worst_fixed(const struct vm_level *level, int rank)
{
	for (; rank >= 0; rank--)
		if (!vm_list_empty(&level->ranks[rank]))
			return container_of(level->ranks[rank].prev, struct vm_entry, by_rank);
	return NULL;
}

bool vm_entry_expected(const struct vm_entry *entry)
{
	return entry->hint_expiry || entry->due;
}

static void unlist(struct vm_entry *entry)
{
	vm_list_remove(&entry->order);
	vm_list_remove(&entry->by_rank);
}

static void enlist(struct vm_level *level, struct vm_entry *entry)
{
	if (entry->due <= level->now.progress)
		entry->due = 0;
	if (entry->fixed) {
		vm_list_push_back(&level->fixed, &entry->order);
		vm_list_push_back(&level->ranks[rank_of(entry)], &entry->by_rank);
	} else if (entry->hint_expiry) {
		vm_list_push_back(&level->hinted, &entry->order);
	} else {
		vm_list_push_back(entry->due ? &level->predicted : &level->streamed, &entry->order);
	}
}

static void relist(struct vm_level *level, struct vm_entry *entry)
{
	if (!vm_list_linked(&entry->order))
		return;
	unlist(entry);
	enlist(level, entry);
}

void vm_level_offer(struct vm_level *level, struct vm_entry *entry, bool evictable)
{
	if (!evictable)
		unlist(entry);
	else if (!vm_list_linked(&entry->order))
		enlist(level, entry);
}

void vm_level_dismiss(struct vm_level *level, struct vm_entry *entry)
{
	if (entry->fixed)
		level->fixed_bytes -= entry->size;
	entry->fixed = false;
	entry->hot = false;
	entry->due = 0;
	entry->hint_expiry = 0;
	if (!vm_list_linked(&entry->order))
		return;
	unlist(entry);
	vm_list_push_front(&level->streamed, &entry->order);
}

void vm_level_evicted(struct vm_level *level, struct vm_entry *entry)
{
	vm_level_dismiss(level, entry);
	entry->evicted = true;
}

void vm_level_forget(struct vm_level *level, struct vm_entry *entry)
{
	vm_level_dismiss(level, entry);
	entry->evicted = false;
	entry->last_use = 0;
	entry->interval = 0;
}

void vm_level_predict(struct vm_level *level, struct vm_entry *entry, uint64_t due)
{
	if (entry->fixed)
		return;
	entry->due = due;
	relist(level, entry);
}

void vm_level_hint(struct vm_level *level, struct vm_entry *entry, uint64_t expiry)
{
	entry->hint_expiry = expiry;
	relist(level, entry);
}

static uint64_t budget(const struct vm_level *level)
{
	return level->now.capacity - vm_min(level->ring, level->now.capacity);
}

/* The ring holds what one lease streams, and what the next ones prefetch meanwhile. */
static void resize_ring(struct vm_level *level)
{
	uint64_t capacity = level->now.capacity;
	uint64_t overlap = vm_min(level->reloaded[1] + level->reloaded[2], capacity / 10);
	uint64_t need = vm_max(level->reloaded[0] + overlap, level->least_ring);

	level->ring = vm_max(level->ring, need);
	level->epoch_need = vm_max(level->epoch_need, need);
	if (level->now.clock - level->epoch_start > EPOCH_CYCLES * vm_max(level->cycle, capacity)) {
		/* Every change moves pages between the classes, so small ones are not made. */
		if (level->epoch_need < level->ring / 2)
			level->ring = level->epoch_need;
		level->epoch_need = 0;
		level->epoch_start = level->now.clock;
	}
	level->reloaded[2] = level->reloaded[1];
	level->reloaded[1] = level->reloaded[0];
	level->reloaded[0] = 0;
}

void vm_level_begin(struct vm_level *level, const struct vm_moment *now)
{
	struct vm_entry *entry;

	level->now = *now;
	if (level->ring_follows_leases)
		resize_ring(level);
	while ((entry = front(&level->hinted)) && entry->hint_expiry < now->clock) {
		entry->hint_expiry = 0;
		relist(level, entry);
	}
	while ((entry = front(&level->predicted)) && entry->due <= now->progress)
		relist(level, entry);
	while (level->fixed_bytes > budget(level) && (entry = worst_fixed(level, VM_RANKS - 1)))
		vm_level_dismiss(level, entry);
}

static bool much_longer(uint64_t a, uint64_t b)
{
	return a > b + b / 2;
}

/* The fixed entry that should make way for @entry, which has had to be brought back. */
static struct vm_entry *rival_of(struct vm_level *level, const struct vm_entry *entry)
{
	struct vm_entry *rival = front(&level->fixed);

	if (!rival || much_longer(age_of(level, rival), entry->interval))
		return rival;
	for (int tries = 0; tries < HOT_TRIES; tries++) {
		rival = worst_fixed(level, VM_RANKS - 1);
		if (rank_of(rival) <= entry->rank)
			return NULL;
		if (!much_longer(entry->interval, vm_max(rival->interval, age_of(level, rival))))
			return rival;
		rival->hot = true;
		vm_list_remove(&rival->by_rank);
		vm_list_push_front(&level->ranks[0], &rival->by_rank);
	}
	return NULL;
}

static void note_gap(struct vm_entry *entry, uint64_t gap)
{
	if (entry->evicted) {
		/* One long pause is soon forgotten. */
		entry->interval =
			(vm_min(entry->interval ? entry->interval : gap, 3 * gap) + gap) / 2;
		return;
	}
	/* The uses of a burst wear the estimate down by their time, not by their number. */
	if (gap > 2 * entry->interval)
		entry->hot = false;
	entry->interval = vm_max(gap, entry->interval - vm_min(entry->interval, gap / 4));
}

void vm_level_use(struct vm_level *level, struct vm_entry *entry)
{
	bool reloaded = entry->evicted && entry->last_use;
	struct vm_entry *rival;

	if (entry->last_use)
		note_gap(entry, age_of(level, entry));
	entry->last_use = level->now.clock;
	entry->evicted = false;
	entry->hint_expiry = 0;
	if (reloaded)
		level->cycle = entry->interval;
	while (reloaded && level->fixed_bytes + entry->size > budget(level) &&
	       (rival = rival_of(level, entry)))
		vm_level_dismiss(level, rival);
	if (!entry->fixed && level->fixed_bytes + entry->size <= budget(level)) {
		entry->fixed = true;
		entry->due = 0;
		level->fixed_bytes += entry->size;
	}
	if (reloaded && !entry->fixed)
		level->reloaded[0] += entry->size;
	relist(level, entry);
}

void vm_level_use_from_afar(struct vm_level *level, struct vm_entry *entry)
{
	if (!entry->last_use) {
		entry->last_use = level->now.clock;
		return;
	}
	entry->evicted = !entry->fixed;
	vm_level_use(level, entry);
}

static struct vm_entry *unused_fixed(const struct vm_level *level, const struct vm_entry *previous)
{
	struct vm_entry *entry = previous->fixed ? entry_at(&level->fixed, previous->order.next) :
						   front(&level->fixed);

	if (!entry || entry->hint_expiry > level->now.clock)
		return NULL;
	return age_of(level, entry) >= 2 * entry->interval ? entry : NULL;
}

static struct vm_entry *next_fixed(const struct vm_level *level, const struct vm_entry *previous)
{
	int rank = rank_of(previous);

	if (!previous->fixed)
		return worst_fixed(level, VM_RANKS - 1);
	if (previous->by_rank.prev == &level->ranks[rank])
		return worst_fixed(level, rank - 1);
	return container_of(previous->by_rank.prev, struct vm_entry, by_rank);
}

/* Streamed pages, oldest first; expected ones, the furthest first; then fixed ones, by rank. */
struct vm_entry *vm_level_victim(const struct vm_level *level, const struct vm_entry *previous,
				 enum vm_urgency urgency)
{
	static const struct vm_entry start;
	const struct vm_entry *last = previous ? previous : &start;
	struct vm_entry *entry = NULL;

	if (!last->fixed && !vm_entry_expected(last))
		entry = previous ? entry_at(&level->streamed, previous->order.next) :
				   front(&level->streamed);
	if (entry || urgency < VM_HINTED)
		return entry;
	if (urgency == VM_HINTED)
		return unused_fixed(level, last);
	if (!last->fixed && !last->hint_expiry)
		entry = entry_at(&level->predicted,
				 last->due ? last->order.prev : level->predicted.prev);
	if (!entry && !last->fixed)
		entry = entry_at(&level->hinted,
				 last->hint_expiry ? last->order.prev : level->hinted.prev);
	return entry ? entry : next_fixed(level, last);
}
