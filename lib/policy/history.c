// SPDX-License-Identifier: MIT
/* Which pages the next leases will name. */
#include "policy/history.h"

#define BEHIND 2 /* how far from its predicted place a lease may turn up, in leases */
#define AHEAD 4
#define CONFIDENT 2
#define CERTAIN 8
#define HORIZON 4096 /* leases that are predicted at once */

static const struct vm_logged_lease *logged(const struct vm_history *history, uint64_t lease)
{
	return &history->log[lease % VM_HISTORY_LEASES];
}

static bool remembered(const struct vm_history *history, uint64_t lease)
{
	return lease && lease <= history->latest && history->latest - lease < VM_HISTORY_LEASES &&
	       history->key_count - logged(history, lease)->start <= VM_HISTORY_PAGES;
}

void vm_history_begin(struct vm_history *history)
{
	history->latest++;
	history->log[history->latest % VM_HISTORY_LEASES] =
		(struct vm_logged_lease){ .start = history->key_count };
	history->oldest = 0;
}

void vm_history_add(struct vm_history *history, uint64_t key, uint64_t *last_lease)
{
	history->keys[history->key_count++ % VM_HISTORY_PAGES] = key;
	history->log[history->latest % VM_HISTORY_LEASES].signature += vm_mix(key);
	if (*last_lease && (!history->oldest || *last_lease < history->oldest))
		history->oldest = *last_lease;
	*last_lease = history->latest;
}

static void advance(struct vm_history *history, uint64_t leases)
{
	history->next += leases;
	history->progress += leases;
	history->confidence = vm_min(history->confidence + 1, CERTAIN);
}

static uint64_t end_of(const struct vm_history *history, uint64_t lease)
{
	return lease == history->latest ? history->key_count : logged(history, lease + 1)->start;
}

static uint64_t pages_of(const struct vm_history *history, uint64_t lease)
{
	return end_of(history, lease) - logged(history, lease)->start;
}

/*
 * What follows the latest lease, whose oldest page was last used by @seen. If it is much the
 * smaller it only leads up to that one, as an append does to the attention over its layer.
 */
static uint64_t successor(const struct vm_history *history, uint64_t seen)
{
	return seen + (2 * pages_of(history, history->latest) > pages_of(history, seen));
}

/* Whether the latest lease is the predicted one, or near it. */
static bool follow(struct vm_history *history)
{
	uint64_t next = history->next, seen = history->oldest;

	if (!remembered(history, next) || next == history->latest)
		return false;
	if (logged(history, next)->signature == logged(history, history->latest)->signature) {
		advance(history, 1);
		return true;
	}
	if (!seen || seen + BEHIND < next || seen > next + AHEAD)
		return false;
	if (seen >= next && successor(history, seen) > next)
		advance(history, successor(history, seen) - next);
	return true;
}

void vm_history_end(struct vm_history *history)
{
	uint64_t seen = history->oldest;

	if (follow(history))
		return;
	/* New pages, and those just used, tell nothing of the place in a cycle. */
	if (!remembered(history, seen) || seen + 1 == history->latest)
		return;
	history->confidence /= 2;
	if (history->confidence)
		return;
	history->next = successor(history, seen);
	history->progress += 2 * HORIZON;
}

bool vm_history_confident(const struct vm_history *history)
{
	return history->confidence >= CONFIDENT && remembered(history, history->next);
}

bool vm_history_predict(const struct vm_history *history, struct vm_forecast *forecast,
			uint64_t *key)
{
	if (!vm_history_confident(history))
		return false;
	if (forecast->due <= history->progress) {
		forecast->due = history->progress + 1;
		forecast->position = logged(history, history->next)->start;
	}
	for (; forecast->due - history->progress <= HORIZON; forecast->due++) {
		uint64_t lease = history->next + (forecast->due - history->progress - 1);

		if (forecast->position < end_of(history, lease)) {
			*key = history->keys[forecast->position % VM_HISTORY_PAGES];
			return true;
		}
		if (lease == history->latest)
			break;
	}
	return false;
}
