// SPDX-License-Identifier: MIT
/* A caller's hold on a set of pages, from naming them until they are resident. */
#include "pager/claim.h"

#include <stdlib.h>

#include "base/size.h"
#include "base/thread.h"
#include "pager/mover.h"

#define ACCESS_BITS (VMEM_READ | VMEM_WRITE | VMEM_OVERWRITE)
/* How long small leases stand back for a large one. Bounded, as they may be what it waits for. */
#define COURTESY_NS 100000000

/* A caller whose lease does not fit beside the others. */
struct entrant {
	struct vm_list link;
	pthread_t thread;
	uint64_t stuck_since; /* by vmem.unpinnings: it has tried since the last one, if equal */
};

int vm_span_check(const struct vmem *vm, const struct vmem_span *spans, size_t index,
		  struct vm_region **region)
{
	const struct vmem_span *span = &spans[index];

	if (!span->access || span->access & ~ACCESS_BITS)
		return vm_fail(EINVAL, "span %zu: access %#x is not a set of enum vmem_access",
			       index, span->access);
	if (span->reserved)
		return vm_fail(EINVAL, "span %zu: reserved must be 0", index);
	if (vm_region_of(vm, "the range", span->addr, span->size, region))
		return vm_fail(EINVAL, "span %zu: %s", index, vm_error_text());
	return 0;
}

static int too_big(const struct vmem *vm, uint64_t bytes)
{
	return vm_fail(E2BIG,
		       "a lease of %s or more can never fit the device limit of %s, of which %s is "
		       "kept: lease less at once, or raise VMEM_DEVICE_LIMIT",
		       VM_SIZE(bytes), VM_SIZE(vm->limits.device), VM_SIZE(vm->tally[VM_KEPT]));
}

static int gather_span(struct vmem *vm, struct vmem_lease *lease, const struct vmem_span *span,
		       uint64_t *bytes)
{
	CUdeviceptr start = (uintptr_t)span->addr, end = start + span->size;
	struct vm_region *region = vm_region_at(vm, start);
	size_t last = vm_region_index(vm, region, end - 1);
	bool overwrites = span->access & VMEM_OVERWRITE && !(span->access & VMEM_READ);

	for (size_t index = vm_region_index(vm, region, start); index <= last; index++) {
		struct vm_claim *claim;
		struct vm_page *page;
		int err = vm_region_page(vm, region, index, &page);

		if (err)
			return err;
		if (page->seen_by != vm->gatherings) {
			*bytes += page->size;
			if (*bytes > vm->limits.device)
				return too_big(vm, *bytes);
			page->seen_by = vm->gatherings;
			page->seen_at = lease->count++;
			lease->claims[page->seen_at] = (struct vm_claim){ .page = page };
			region->users++;
		}
		claim = &lease->claims[page->seen_at];
		claim->write |= span->access != VMEM_READ;
		claim->fetch |=
			!overwrites || page->address < start || page->address + page->size > end;
	}
	return 0;
}

int vm_claims_gather(struct vmem *vm, const struct vmem_span *spans, size_t count,
		     struct vmem_lease **lease)
{
	uint64_t most = 0, bytes = 0;
	struct vm_region *region;
	int err = 0;

	for (size_t i = 0; i < count; i++) {
		err = vm_span_check(vm, spans, i, &region);
		if (err)
			return err;
		if (spans[i].size > vm->limits.device)
			return too_big(vm, spans[i].size);
		most = vm_min(most + spans[i].size / VMEM_PAGE_SIZE + 2,
			      vm->limits.device / VMEM_PAGE_SIZE);
	}
	*lease = malloc(sizeof(**lease) + most * sizeof(struct vm_claim));
	if (!*lease)
		return vm_fail(ENOMEM, "out of memory");
	**lease = (struct vmem_lease){ .vm = vm, .thread = pthread_self() };
	vm->gatherings++;
	for (size_t i = 0; i < count && !err; i++)
		err = gather_span(vm, *lease, &spans[i], &bytes);
	return err;
}

/* What a lease would add to the pager's sums, in bytes. */
struct needs {
	uint64_t unkept;
	uint64_t unheld;
	uint64_t unpromised;
	uint64_t unfetched;
};

static struct needs needs_of(const struct vmem_lease *lease)
{
	struct needs needs = { 0 };

	for (size_t i = 0; i < lease->count; i++) {
		const struct vm_claim *claim = &lease->claims[i];
		const struct vm_page *page = claim->page;

		needs.unkept += page->kept ? 0 : page->size;
		needs.unheld += vm_page_held(page) ? 0 : page->size;
		if (!(page->tallied >> VM_PROMISED & 1))
			needs.unpromised += page->size;
		if (!claim->fetch && vm_page_evicted(page))
			needs.unfetched += page->size;
	}
	return needs;
}

static uint64_t mark_unkept(struct vmem *vm, const struct vmem_lease *lease)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < lease->count; i++) {
		struct vm_page *page = lease->claims[i].page;

		if (page->seen_by != vm->gatherings && !page->kept)
			bytes += page->size;
		page->seen_by = vm->gatherings;
	}
	return bytes;
}

static bool is_stuck(const struct vmem *vm, pthread_t thread)
{
	vm_list_for_each(link, &vm->entrants) {
		const struct entrant *entrant = container_of(link, struct entrant, link);

		if (pthread_equal(entrant->thread, thread))
			return entrant->stuck_since == vm->unpinnings;
	}
	return false;
}

static bool holds_a_lease(const struct vmem *vm)
{
	vm_list_for_each(link, &vm->leases)
		if (pthread_equal(container_of(link, struct vmem_lease, link)->thread,
				  pthread_self()))
			return true;
	return false;
}

/* Fails if the lease would not fit even when all who can release have done so. */
static int check_deadlock(struct vmem *vm, const struct vmem_lease *lease)
{
	uint64_t bytes;

	if (!holds_a_lease(vm))
		return 0;
	vm->gatherings++;
	bytes = vm->tally[VM_KEPT] + mark_unkept(vm, lease);
	vm_list_for_each(link, &vm->leases) {
		const struct vmem_lease *other = container_of(link, struct vmem_lease, link);

		if (is_stuck(vm, other->thread))
			bytes += mark_unkept(vm, other);
	}
	if (bytes <= vm->limits.device)
		return 0;
	return vm_fail(EDEADLK,
		       "this lease, and those held by this thread or by others that wait, need %s "
		       "of a device limit of %s: release one first, or raise VMEM_DEVICE_LIMIT",
		       VM_SIZE(bytes), VM_SIZE(vm->limits.device));
}

/* 0 if the lease can be pinned now, 1 if it must wait, or why it never can. */
static int judge(struct vmem *vm, const struct vmem_lease *lease, const struct needs *needs)
{
	int err;

	if (vm->broken.code)
		return vm_error_raise(&vm->broken);
	if (needs->unkept > vm->limits.device - vm->tally[VM_KEPT])
		return too_big(vm, needs->unkept);
	if (needs->unpromised > vm->capacity - vm->tally[VM_PROMISED])
		return vm_fail(
			ENOSPC,
			"the tiers are full: their limits allow %s, they hold %s, and this needs %s "
			"more; discard pages, or raise VMEM_HOST_LIMIT or VMEM_DISK_LIMIT",
			VM_SIZE(vm->capacity), VM_SIZE(vm->tally[VM_PROMISED]),
			VM_SIZE(needs->unpromised));
	if (vm->tally[VM_HELD] + needs->unheld <= vm->limits.device)
		return 0;
	err = check_deadlock(vm, lease);
	return err ? err : 1;
}

static void let_others_enter(struct vmem *vm)
{
	uint64_t deadline = vm_now_ns() + COURTESY_NS, now;

	while (!vm_list_empty(&vm->entrants) && (now = vm_now_ns()) < deadline)
		vm_cond_wait_ns(&vm->changed, &vm->lock, deadline - now);
}

static int wait_for_room(struct vmem *vm, const struct vmem_lease *lease, struct needs *needs)
{
	struct entrant self = { .thread = pthread_self() };
	int verdict;

	vm_list_push_back(&vm->entrants, &self.link);
	for (;;) {
		self.stuck_since = vm->unpinnings;
		*needs = needs_of(lease);
		verdict = judge(vm, lease, needs);
		if (verdict != 1)
			break;
		pthread_cond_wait(&vm->changed, &vm->lock);
	}
	vm_list_remove(&self.link);
	pthread_cond_broadcast(&vm->changed);
	return verdict;
}

static void pin(struct vmem *vm, struct vmem_lease *lease, const struct needs *needs)
{
	/* A page's old copy stays until the lease is granted, and needs room beside the new frame.
	 */
	bool spare = vm->tally[VM_PROMISED] + needs->unpromised + vm->unfetched_bytes +
			     needs->unfetched <=
		     vm->capacity;

	lease->unfetched_bytes = spare ? needs->unfetched : 0;
	vm->unfetched_bytes += lease->unfetched_bytes;
	for (size_t i = 0; i < lease->count; i++) {
		struct vm_claim *claim = &lease->claims[i];
		struct vm_page *page = claim->page;

		claim->fetch |= !spare;
		page->pins++;
		page->fetchers += claim->fetch;
		page->parked = false;
		if (page->hinted)
			vm_page_unqueue(vm, page);
		vm_page_settle(vm, page);
	}
	vm_list_push_back(&vm->leases, &lease->link);
	vm_list_push_back(&vm->loading, &lease->as_loading);
}

int vm_claims_admit(struct vmem *vm, struct vmem_lease *lease, struct vm_error *failure,
		    bool *waited)
{
	struct needs needs = needs_of(lease);
	int verdict = judge(vm, lease, &needs);

	if (!verdict && needs.unheld && !vm_list_empty(&vm->entrants) && !holds_a_lease(vm)) {
		let_others_enter(vm);
		verdict = 1;
	}
	if (verdict == 1) {
		*waited = true;
		verdict = wait_for_room(vm, lease, &needs);
	}
	if (verdict)
		return verdict;
	failure->code = 0;
	lease->failure = failure;
	pin(vm, lease, &needs);
	return 0;
}

static bool recorded(const struct vm_fence *fence)
{
	return !fence || fence->recorded;
}

static bool usable(const struct vm_claim *claim)
{
	const struct vm_page *page = claim->page;
	const struct vm_frame *frame = page->frame;

	if (page->busy || page->content < (claim->fetch ? VM_VALID : VM_BLANK))
		return false;
	return page->mapped == frame && page->accessible && recorded(frame->filled) &&
	       recorded(frame->drained);
}

/* Hands the mover every page from @first on that is not usable; false if there is none. */
static bool demand_from(struct vmem *vm, const struct vmem_lease *lease, size_t first)
{
	bool any = false;

	for (size_t i = first; i < lease->count; i++) {
		if (usable(&lease->claims[i]))
			continue;
		vm_page_demand(vm, lease->claims[i].page);
		any = true;
	}
	return any;
}

int vm_claims_load(struct vmem *vm, struct vmem_lease *lease, bool *waited)
{
	/* A usable page can become busy again for another lease's sake, hence the outer loop. */
	while (!lease->failure->code && !vm->broken.code && demand_from(vm, lease, 0)) {
		size_t next = 0;

		*waited = true;
		vm_mover_call(vm);
		while (next < lease->count && !lease->failure->code && !vm->broken.code) {
			if (usable(&lease->claims[next])) {
				next++;
				continue;
			}
			vm_page_demand(vm, lease->claims[next].page);
			vm_mover_wake(vm);
			pthread_cond_wait(&vm->changed, &vm->lock);
		}
	}
	if (vm->broken.code)
		return vm_error_raise(&vm->broken);
	return lease->failure->code ? vm_error_raise(lease->failure) : 0;
}

void vm_claims_stop_loading(struct vmem *vm, struct vmem_lease *lease)
{
	if (!vm_list_linked(&lease->as_loading))
		return;
	vm_list_remove(&lease->as_loading);
	vm->unfetched_bytes -= lease->unfetched_bytes;
	lease->failure = NULL;
	for (size_t i = 0; i < lease->count; i++) {
		struct vm_claim *claim = &lease->claims[i];

		claim->page->fetchers -= claim->fetch;
		vm_page_settle(vm, claim->page);
	}
}

void vm_lease_free(struct vmem *vm, struct vmem_lease *lease)
{
	bool pinned = vm_list_linked(&lease->link);

	vm_claims_stop_loading(vm, lease);
	vm_list_remove(&lease->link);
	for (size_t i = 0; i < lease->count; i++) {
		struct vm_page *page = lease->claims[i].page;

		page->region->users--;
		if (!pinned || --page->pins)
			continue;
		if (!page->hinted)
			vm_page_unqueue(vm, page);
		if (!page->frame)
			vm_level_dismiss(&vm->device_level, &page->on_device);
		vm_page_settle(vm, page);
	}
	vm_fence_put(&vm->fences, lease->fence);
	free(lease);
	vm->unpinnings++;
	if (!vm_list_empty(&vm->entrants))
		pthread_cond_broadcast(&vm->changed);
	if (!vm_list_empty(&vm->demands) || vm_ahead_wanted(vm))
		vm_mover_wake(vm);
}
