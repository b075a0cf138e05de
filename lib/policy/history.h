/* SPDX-License-Identifier: MIT */
/*
 * Which pages the next leases will name. Pure, like level.h.
 *
 * The history logs every lease, and follows the program through the log one cycle behind: what
 * came after this lease last time is predicted to come after it now. Leases need not repeat
 * exactly, since a lease is also recognised by the page of it that was used longest ago.
 */
#ifndef VM_POLICY_HISTORY_H
#define VM_POLICY_HISTORY_H

#include "base/util.h"

#define VM_HISTORY_LEASES (1 << 16) /* the longest cycle that can be learned */
#define VM_HISTORY_PAGES (1 << 18)

/* Leases are numbered from 1. All zeros is an empty history. */
struct vm_history {
	uint64_t keys[VM_HISTORY_PAGES];
	struct vm_logged_lease {
		uint64_t start; /* in `keys`, not yet wrapped */
		uint64_t signature;
	} log[VM_HISTORY_LEASES];
	uint64_t key_count;
	uint64_t latest;

	uint64_t next;     /* the logged lease that the next one should resemble; 0 if lost */
	uint64_t progress; /* grows as `next` does, and leaps when it is found anew */
	unsigned int confidence;

	uint64_t oldest; /* of the lease being logged: the earliest last use of any of its pages */
};

/* A reader's place among the predictions. All zeros is the start. */
struct vm_forecast {
	uint64_t due; /* the prediction has come true, or failed, once progress reaches this */
	uint64_t position;
};

/*
 * Logs a lease. @key names a page, and is 0 for one that would not be worth fetching. @last_lease
 * is the page's own, 0 at first, and is kept up to date here.
 */
void vm_history_begin(struct vm_history *history);
void vm_history_add(struct vm_history *history, uint64_t key, uint64_t *last_lease);
void vm_history_end(struct vm_history *history);

bool vm_history_confident(const struct vm_history *history);

/* The next predicted page, if any, moving past what is outdated; `position++` consumes it. */
bool vm_history_predict(const struct vm_history *history, struct vm_forecast *forecast,
			uint64_t *key);

#endif
