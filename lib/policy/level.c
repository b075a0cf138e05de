// SPDX-License-Identifier: MIT
/* Which pages a tier gives up. */
#include "policy/level.h"

#include <string.h>

#define GOLDEN_RATIO 0x9e3779b97f4a7c15 /* the fraction, in 64 bits */
#define HOT_TRIES 4                     /* hot pages that one use may move out of the way */
#define FAR_OFF ((uint64_t)1 << 62)     /* the reuse of a page that has shown none */

#define ONE_USE 16    /* in a count, so that halving keeps fractions */
#define ERA_SWEEPS 32 /* times that all known bytes are leased before counts are halved */

#define FAMILIAR (2 * ONE_USE)
#define SURPRISE_ERAS 4 /* that pass at once when chance turns to other pages */

#define BURST_SHARE 8     /* of the capacity: uses that are closer together are one burst */
#define TURN_SHARE 64     /* of the capacity: unusual uses in a row that make a new phase */
#define PAUSE_INTERVALS 3 /* a longer gap is a pause, not a new rhythm */
#define IDLE_INTERVALS 4  /* after which a page is taken to be abandoned */
#define DELAY_FADING 16   /* leases in which a delay is mostly forgotten */
#define LATE_LEASES 8     /* likewise, past a foreseen use */

/* Of the bytes that come back as foreseen, the share that prefetch may waste. */
#define WASTE_SHARE 4
#define ERRATIC_WASTE_SHARE 32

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
	level->ring = ring_follows_leases ? 0 : least_ring;
	level->gauge.least = least_ring;
	level->ring_follows_leases = ring_follows_leases;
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

static bool sweeping(const struct vm_level *level)
{
	return level->pattern.kind == VM_SWEEP;
}

bool vm_level_foreseeable(const struct vm_level *level)
{
	return level->pattern.kind != VM_CHANCE && level->credit >= 0;
}

/* Grows with a count of uses, as a float's bits do, and stays comparable from era to era. */
static uint32_t frequency(const struct vm_entry *entry)
{
	int zeros = __builtin_clz(entry->uses | 1);

	return ((entry->era + 31 - zeros) << 8) + (entry->uses << zeros >> 23);
}

/*
 * Puts a fixed page into the heap. Of two that are used equally often by chance, the one used last
 * goes first: its layer has just had its turn, and so is furthest from the next.
 */
static void appraise(struct vm_level *level, struct vm_entry *entry)
{
	uint64_t key;

	if (level->pattern.kind == VM_SEQUENCE)
		key = entry->lease + (entry->reuse ? entry->reuse : FAR_OFF);
	else if (level->pattern.kind == VM_BURSTS)
		key = entry->last_use + (entry->interval ? entry->interval : FAR_OFF);
	else
		key = (uint64_t)~frequency(entry) << 32 | (uint32_t)entry->lease;
	entry->appraised = true;
	vm_heap_insert(&level->least_worth, &entry->by_worth, key);
}

/* A page that is used in bursts waits for follow_bursts(). */
static bool appraises_at_once(const struct vm_level *level)
{
	return level->pattern.kind == VM_SEQUENCE || level->pattern.kind == VM_CHANCE;
}

static void set_spare(struct vm_level *level, struct vm_entry *entry, bool spare)
{
	level->spare_bytes += (spare - entry->spare) * (int64_t)entry->size;
	entry->spare = spare;
}

static void unlist(struct vm_level *level, struct vm_entry *entry)
{
	if (entry == level->former)
		level->former = entry_at(&level->fixed, entry->order.prev);
	if (entry->appraised)
		vm_heap_remove(&level->least_worth, &entry->by_worth);
	entry->appraised = false;
	set_spare(level, entry, false);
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
		if (appraises_at_once(level))
			appraise(level, entry);
	} else if (entry->hint_expiry) {
		vm_list_push_back(&level->hinted, &entry->order);
	} else {
		vm_list_push_back(entry->due ? &level->predicted : &level->streamed, &entry->order);
		set_spare(level, entry, !entry->due);
	}
}

static void relist(struct vm_level *level, struct vm_entry *entry)
{
	if (!vm_list_linked(&entry->order))
		return;
	unlist(level, entry);
	enlist(level, entry);
}

void vm_level_offer(struct vm_level *level, struct vm_entry *entry, bool evictable)
{
	if (!evictable)
		unlist(level, entry);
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
	unlist(level, entry);
	vm_list_push_front(&level->streamed, &entry->order);
	set_spare(level, entry, true);
}

void vm_level_evicted(struct vm_level *level, struct vm_entry *entry)
{
	/* It came back, and has not been used. */
	if (entry->evicted && level->credit > -(int64_t)level->ring)
		level->credit -= entry->size;
	vm_level_dismiss(level, entry);
	entry->evicted = true;
}

void vm_level_forget(struct vm_level *level, struct vm_entry *entry)
{
	vm_level_dismiss(level, entry);
	level->known_bytes -= entry->last_use ? entry->size : 0;
	entry->evicted = false;
	entry->paused = false;
	entry->uses = 0;
	entry->last_use = 0;
	entry->interval = 0;
}

void vm_level_resize(struct vm_level *level, struct vm_entry *entry, uint32_t size)
{
	if (entry->fixed)
		level->fixed_bytes = level->fixed_bytes - entry->size + size;
	if (entry->last_use)
		level->known_bytes = level->known_bytes - entry->size + size;
	if (entry->spare)
		level->spare_bytes = level->spare_bytes - entry->size + size;
	entry->size = size;
}

void vm_level_predict(struct vm_level *level, struct vm_entry *entry, uint64_t due)
{
	entry->due = due;
	if (!entry->fixed)
		relist(level, entry);
}

void vm_level_hint(struct vm_level *level, struct vm_entry *entry, uint64_t expiry)
{
	entry->hint_expiry = expiry;
	relist(level, entry);
}

/* A fixed page makes way; but one that is expected soon stays until then. */
static void unfix(struct vm_level *level, struct vm_entry *entry)
{
	if (entry->hint_expiry < level->now.clock)
		entry->hint_expiry = 0;
	if (sweeping(level) && entry->due <= level->now.progress && !entry->hint_expiry) {
		vm_level_dismiss(level, entry);
		return;
	}
	entry->fixed = false;
	entry->hot = false;
	level->fixed_bytes -= entry->size;
	relist(level, entry);
}

static uint64_t budget(const struct vm_level *level)
{
	return level->now.capacity - vm_min(level->ring, level->now.capacity);
}

/* Whether a fixed page has stayed unused for so long that its place in the heap flatters it. */
static bool abandoned(const struct vm_level *level, const struct vm_entry *entry)
{
	uint64_t age = age_of(level, entry);

	if (level->pattern.kind == VM_SEQUENCE)
		return entry->reuse &&
		       level->leases - entry->lease >
			       entry->reuse + entry->reuse / 4 + LATE_LEASES + level->delay;

	return entry->interval &&
	       age > IDLE_INTERVALS * vm_max(entry->interval, level->now.capacity);
}

static uint64_t lull(const struct vm_level *level)
{
	return level->now.capacity / BURST_SHARE + level->lease_bytes;
}

/* Appraises the fixed pages whose bursts are over. */
static void follow_bursts(struct vm_level *level)
{
	for (;;) {
		struct vm_entry *next = level->former ?
						entry_at(&level->fixed, level->former->order.next) :
						front(&level->fixed);

		if (!next || age_of(level, next) <= lull(level))
			return;
		level->former = next;
		appraise(level, next);
	}
}

static struct vm_entry *least_worth(const struct vm_level *level)
{
	struct vm_entry *oldest = front(&level->fixed);

	if (!level->least_worth || abandoned(level, oldest))
		return oldest;
	return container_of(level->least_worth, struct vm_entry, by_worth);
}

/* Brings the fixed pages within their budget, as far as they are free to leave. */
static void trim(struct vm_level *level)
{
	while (level->fixed_bytes > budget(level) && !vm_list_empty(&level->fixed))
		unfix(level,
		      sweeping(level) ? worst_fixed(level, VM_RANKS - 1) : least_worth(level));
}

/* Takes time for every fixed page, which the uses that led to the verdict have paid for. */
static void change_pattern(struct vm_level *level)
{
	level->least_worth = NULL;
	level->former = NULL;
	vm_ring_reset(level);
	vm_list_for_each(link, &level->fixed) {
		struct vm_entry *entry = container_of(link, struct vm_entry, order);

		entry->appraised = false;
		if (appraises_at_once(level))
			appraise(level, entry);
	}
}

void vm_level_abolish_ring(struct vm_level *level)
{
	if (!level->ring_follows_leases && !level->ring)
		return;
	level->ring_follows_leases = false;
	level->pattern = (struct vm_pattern){ 0 };
	change_pattern(level);
}

void vm_level_begin(struct vm_level *level, const struct vm_moment *now)
{
	struct vm_entry *entry;

	level->lease_bytes = now->clock - level->now.clock;
	level->now = *now;
	level->leases++;
	if (now->clock - level->era_start >
	    ERA_SWEEPS * vm_max(level->known_bytes, now->capacity)) {
		level->era++;
		level->era_start = now->clock;
	}
	level->delay -= vm_div_up(level->delay, DELAY_FADING);
	if (vm_pattern_surprised(&level->pattern)) {
		level->era += SURPRISE_ERAS;
		level->era_start = now->clock;
	}
	if (vm_pattern_judge(&level->pattern, now->clock, now->capacity))
		change_pattern(level);
	if (level->ring_follows_leases)
		vm_ring_resize(level);
	while ((entry = front(&level->hinted)) && entry->hint_expiry < now->clock) {
		entry->hint_expiry = 0;
		relist(level, entry);
	}
	while ((entry = front(&level->predicted)) && entry->due <= now->progress)
		relist(level, entry);
	if (level->pattern.kind == VM_BURSTS)
		follow_bursts(level);
	trim(level);
}

static bool much_longer(uint64_t a, uint64_t b)
{
	return a > b + b / 2;
}

/* The fixed entry that should make way for @entry, which has had to be brought back after @gap. */
static struct vm_entry *rival_of(struct vm_level *level, const struct vm_entry *entry, uint64_t gap)
{
	struct vm_entry *rival = front(&level->fixed);

	if (!rival || much_longer(age_of(level, rival), vm_max(entry->interval, gap)))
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

static void note_gap(const struct vm_level *level, struct vm_entry *entry, uint64_t gap)
{
	/* What is left of the interval then says when the next burst begins. */
	if (level->pattern.kind == VM_BURSTS) {
		entry->interval = vm_max(gap, entry->interval - vm_min(entry->interval, gap));
		return;
	}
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

static uint32_t uses_of(const struct vm_level *level, const struct vm_entry *entry)
{
	uint32_t eras = level->era - entry->era;

	return eras < 32 ? entry->uses >> eras : 0;
}

static void note_use(struct vm_level *level, struct vm_entry *entry)
{
	if (!entry->last_use)
		level->known_bytes += entry->size;
	else if (!entry->paused)
		note_gap(level, entry, age_of(level, entry));
	entry->uses = vm_min(uses_of(level, entry) + ONE_USE, INT32_MAX);
	entry->era = level->era;
	entry->lease = level->leases;
	entry->last_use = level->now.clock;
	entry->evicted = false;
	entry->hint_expiry = 0;
}

static void fix(struct vm_level *level, struct vm_entry *entry)
{
	level->fixed_bytes += entry->fixed ? 0 : entry->size;
	entry->fixed = true;
}

/*
 * In a sweep, a page is fixed only if there is room, or a fixed one has less claim. @away is the
 * time since its last use if it was evicted meanwhile, and otherwise 0.
 */
static void compete(struct vm_level *level, struct vm_entry *entry, uint64_t away)
{
	if (away && vm_ring_strained(level, entry))
		entry->rank /= 4;
	while (level->fixed_bytes + entry->size > budget(level)) {
		struct vm_entry *rival = level->former;

		if (!rival && away)
			rival = rival_of(level, entry, away);
		if (!rival)
			return;
		unfix(level, rival);
	}
	fix(level, entry);
}

bool vm_level_use(struct vm_level *level, struct vm_entry *entry)
{
	bool reloaded = entry->evicted && entry->last_use, passing;
	uint64_t gap = age_of(level, entry);

	note_use(level, entry);
	if (!sweeping(level))
		fix(level, entry);
	else if (!entry->fixed)
		compete(level, entry, reloaded ? gap : 0);
	passing = sweeping(level) ? !entry->fixed : reloaded;
	if (reloaded) {
		level->gauge.cycle = entry->interval;
		level->gauge.reloaded[0] += passing ? entry->size : 0;
	}
	relist(level, entry);
	if (!sweeping(level))
		trim(level);
	return passing;
}

/* Enough of these in a row open a new phase, whose pages take the places of the old one's. */
static void note_unusual(struct vm_level *level, uint32_t size)
{
	uint64_t enough = level->now.capacity / TURN_SHARE;
	bool turned = level->unusual_bytes > enough;
	struct vm_entry *entry = entry_at(&level->fixed, level->fixed.prev);

	level->unusual_bytes += size;
	if (turned || level->unusual_bytes <= enough || !sweeping(level))
		return;
	while (entry && entry->last_use > level->usual_at)
		entry = entry_at(&level->fixed, entry->order.prev);
	level->former = entry;
}

static void note_usual(struct vm_level *level)
{
	level->usual_at = level->now.clock;
	level->unusual_bytes = 0;
	if (sweeping(level))
		level->former = NULL;
}

/* A page that comes back when it was foreseen to earns credit, prefetched or not. */
static void earn_credit(struct vm_level *level, const struct vm_entry *entry)
{
	uint64_t leases = level->leases - entry->lease;
	uint64_t error = vm_max(leases, entry->reuse) - vm_min(leases, entry->reuse);

	if (entry->evicted && error <= leases / 8 && level->credit < (int64_t)level->ring)
		level->credit +=
			entry->size / (level->pattern.erratic ? ERRATIC_WASTE_SHARE : WASTE_SHARE);
}

static void note_return(struct vm_level *level, const struct vm_entry *entry)
{
	uint64_t leases = level->leases - entry->lease;

	if (entry->reuse && leases > entry->reuse)
		level->delay = vm_max(level->delay, leases - entry->reuse);
}

bool vm_level_use_foreseen(struct vm_level *level, struct vm_entry *entry,
			   struct vm_outlook outlook)
{
	uint64_t gap = age_of(level, entry);
	/* Two large leases that take turns are a burst too. */
	uint64_t burst = vm_max(lull(level),
				vm_min(2 * level->gauge.largest_lease, level->now.capacity / 2));

	if (!level->ring_follows_leases)
		return vm_level_use(level, entry);
	entry->paused = sweeping(level) && !entry->paused && entry->interval > burst &&
			gap > PAUSE_INTERVALS * entry->interval;
	if (level->leases - entry->lease > LATE_LEASES)
		vm_pattern_use(&level->pattern, entry->size,
			       (double)vm_min(uses_of(level, entry), FAMILIAR) / FAMILIAR);
	if (!entry->last_use || entry->paused) {
		note_unusual(level, entry->size);
	} else if (gap > burst) {
		note_usual(level);
		note_return(level, entry);
		if (uses_of(level, entry) >= FAMILIAR)
			level->pattern.familiar_bytes += entry->size;
		vm_pattern_return(&level->pattern, entry->size, entry->last_use,
				  outlook.haste ? (uint64_t)(outlook.haste * (float)gap) : gap,
				  outlook.foreseen);
	} else if (entry->interval > burst) {
		vm_pattern_burst(&level->pattern, entry->size, entry->evicted);
	}
	earn_credit(level, entry);
	entry->reuse = outlook.reuse;
	level->order_unsure = outlook.fulfils;
	if (outlook.fulfils)
		entry->due = 0;
	return vm_level_use(level, entry);
}

void vm_level_use_from_afar(struct vm_level *level, struct vm_entry *entry)
{
	if (!entry->last_use) {
		note_use(level, entry);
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

/* What prefetch leaves of the ring, so that a lease out of turn need not evict predicted pages. */
static uint64_t reserve(const struct vm_level *level)
{
	return level->order_unsure ? vm_min(2 * level->gauge.mean_reloaded, level->ring * 3 / 4) :
				     0;
}

/* Streamed pages, oldest first; expected ones, the furthest first; then fixed ones, by rank. */
struct vm_entry *vm_level_victim(const struct vm_level *level, const struct vm_entry *previous,
				 enum vm_urgency urgency)
{
	static const struct vm_entry start;
	const struct vm_entry *last = previous ? previous : &start;
	struct vm_entry *entry = NULL;

	if (urgency == VM_PREDICTED && level->spare_bytes <= reserve(level))
		return NULL;
	if (!last->fixed && !vm_entry_expected(last))
		entry = previous ? entry_at(&level->streamed, previous->order.next) :
				   front(&level->streamed);
	if (entry || urgency < VM_HINTED)
		return entry;
	if (urgency == VM_HINTED && !sweeping(level)) {
		entry = last->fixed ? NULL : least_worth(level);
		return entry && entry->hint_expiry <= level->now.clock ? entry : NULL;
	}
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
