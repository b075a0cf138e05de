// SPDX-License-Identifier: MIT
/* What callers tell the pager about pages that they are not leasing: hints and advice. */
#include "pager/claim.h"
#include "pager/mover.h"

/* Pages [first, end) of a region. */
struct range {
	struct vm_region *region;
	size_t first;
	size_t end;
};

static struct range range_of(const struct vmem *vm, struct vm_region *region, const void *addr,
			     size_t size)
{
	CUdeviceptr start = (uintptr_t)addr;

	return (struct range){ region, vm_region_index(vm, region, start),
			       vm_region_index(vm, region, start + size - 1) + 1 };
}

static void hint(struct vmem *vm, struct vm_page *page)
{
	/* It lapses if the program leases all before it and two devices' worth more, and not it. */
	uint64_t expiry = vm->clock + vm->hint_bytes + 2 * vm->limits.device;

	page->parked = false;
	if (page->content == VM_VALID && page->mapped == page->frame) {
		vm_level_hint(&vm->device_level, &page->on_device, expiry);
		return;
	}
	page->hint_expiry = expiry;
	if (vm_list_linked(&page->queue) || page->pins)
		return;
	vm_list_push_back(&vm->hints, &page->queue);
	page->hinted = true;
	vm->hint_bytes += page->size;
	vm_mover_wake(vm);
}

static int prefetch(struct vmem *vm, const struct vmem_span *spans, size_t count)
{
	/* More than memory can hold would only push out the earlier part. */
	uint64_t left = vm->limits.device + vm->limits.host;
	struct vm_region *region;
	int err = 0;

	for (size_t i = 0; i < count && !err; i++)
		err = vm_span_check(vm, spans, i, &region);
	for (size_t i = 0; i < count && !err; i++) {
		struct range range = range_of(vm, vm_region_at(vm, (uintptr_t)spans[i].addr),
					      spans[i].addr, spans[i].size);

		for (size_t index = range.first; index < range.end && left && !err; index++) {
			struct vm_page *page;

			err = vm_region_page(vm, range.region, index, &page);
			if (!err) {
				hint(vm, page);
				left -= vm_min(left, page->size);
			}
		}
	}
	return err;
}

int vmem_prefetch(struct vmem *vm, const struct vmem_span *spans, size_t count)
{
	int err = vm_enter(vm);

	if (err)
		return err;
	err = count && !spans ? vm_fail(EINVAL, "vmem_prefetch: spans is null") :
				prefetch(vm, spans, count);
	vm_leave(vm);
	return err;
}

static void set_kept(struct vmem *vm, const struct range *range, bool kept)
{
	for (size_t i = range->first; i < range->end; i++) {
		struct vm_page *page = range->region->pages[i];

		if (!page || page->kept == kept)
			continue;
		page->kept = kept;
		vm_level_dismiss(&vm->device_level, &page->on_device);
		vm_page_settle(vm, page);
	}
	/* Those who wait for room may now have it, or have no hope of it. */
	vm->unpinnings++;
	pthread_cond_broadcast(&vm->changed);
}

static int keep(struct vmem *vm, const struct range *range, void *addr, size_t size)
{
	struct vmem_span span = { .addr = addr, .size = size, .access = VMEM_READ };
	struct vmem_lease *lease = NULL;
	struct vm_error failure;
	bool waited;
	int err = vm_claims_gather(vm, &span, 1, &lease);

	if (!err)
		err = vm_claims_admit(vm, lease, &failure, &waited);
	if (!err)
		err = vm_claims_load(vm, lease, &waited);
	if (!err)
		set_kept(vm, range, true);
	if (lease)
		vm_lease_free(vm, lease);
	return err;
}

/* 0, 1 if the mover is at work on one of the pages, or -EBUSY. */
static int check_unheld(const struct range *range)
{
	bool busy = false;

	for (size_t i = range->first; i < range->end; i++) {
		const struct vm_page *page = range->region->pages[i];

		if (page && vm_page_held(page))
			return vm_fail(EBUSY, "the page at %#llx is %s first", page->address,
				       page->pins ? "leased: release it" :
						    "kept: advise VMEM_ADVISE_NORMAL");
		busy |= page && page->busy;
	}
	return busy;
}

/* Narrows a range to the pages that lie wholly in the bytes it was made from. */
static void keep_whole_pages(struct range *range, const void *addr, size_t size)
{
	struct vm_page **pages = range->region->pages;
	const struct vm_page *first = pages[range->first], *last = pages[range->end - 1];

	if (last && last->address + last->size > (uintptr_t)addr + size)
		range->end--;
	if (first && first->address < (uintptr_t)addr)
		range->first++;
}

static int discard(struct vmem *vm, const struct range *touched, const void *addr, size_t size)
{
	struct range range;
	int state;

	vm->busy_waiters++;
	for (;;) {
		range = *touched;
		keep_whole_pages(&range, addr, size);
		state = check_unheld(&range);
		if (state != 1)
			break;
		pthread_cond_wait(&vm->changed, &vm->lock);
	}
	vm->busy_waiters--;
	if (state)
		return state;
	for (size_t i = range.first; i < range.end; i++)
		if (range.region->pages[i])
			vm_page_discard(vm, range.region->pages[i]);
	if (vm->device.draining_bytes || !vm_list_empty(&vm->demands) || vm_ahead_wanted(vm))
		vm_mover_wake(vm);
	return 0;
}

static int move_out(struct vmem *vm, const struct range *range, enum vm_order_kind kind)
{
	int state = check_unheld(range);

	if (state < 0)
		return state;
	if (kind == VM_ORDER_DISK && !vm->disk.spill)
		return vm_fail(ENOSPC, "this pager has no disk tier: set VMEM_DISK_LIMIT");
	return vm_order(vm, kind, range->region, range->first, range->end);
}

static int advise(struct vmem *vm, struct vm_region *region, void *addr, size_t size,
		  enum vmem_advice advice)
{
	struct range range = range_of(vm, region, addr, size);

	switch (advice) {
	case VMEM_ADVISE_NORMAL:
		set_kept(vm, &range, false);
		return 0;
	case VMEM_ADVISE_KEEP:
		return keep(vm, &range, addr, size);
	case VMEM_ADVISE_HOST:
		return move_out(vm, &range, VM_ORDER_HOST);
	case VMEM_ADVISE_DISK:
		return move_out(vm, &range, VM_ORDER_DISK);
	case VMEM_ADVISE_DISCARD:
		return discard(vm, &range, addr, size);
	}
	return vm_fail(EINVAL, "vmem_advise: unknown advice %d", (int)advice);
}

int vmem_advise(struct vmem *vm, void *addr, size_t size, enum vmem_advice advice)
{
	struct vm_region *region;
	int err = vm_enter(vm);

	if (err)
		return err;
	err = vm_region_of(vm, "vmem_advise: the range", addr, size, &region);
	if (!err) {
		region->users++;
		err = advise(vm, region, addr, size, advice);
		region->users--;
	}
	vm_leave(vm);
	return err;
}
