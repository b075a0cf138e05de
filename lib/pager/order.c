// SPDX-License-Identifier: MIT
/* What callers have the mover do to a range of pages, while they wait. */
#include "pager/mover.h"

/* Pages that are under way at once, so that the link and the disk stay busy. */
#define DEPTH 64

struct order {
	struct vm_list link; /* unlinked when it has ended */
	enum vm_order_kind kind;
	struct vm_region *region;
	size_t next;
	size_t end;
	struct vm_error failure;
};

static int to_host(struct vmem *vm, struct vm_page *page)
{
	struct vm_frame *home = page->mapped;

	page->parked = true;
	if (page->hinted)
		vm_page_unqueue(vm, page);
	if (page->frame)
		return vm_evict(vm, page, VM_DEMANDED);
	if (home && !vm_page_aliased(page))
		return vm_unmap(vm, page);
	if (home && !home->owner && !home->draining)
		return vm_pool_retire(vm, &vm->device, home);
	return page->host ? vm_await(vm, vm_fence_poll(&vm->fences, page->host->filled)) : VM_DONE;
}

static int to_disk(struct vmem *vm, struct vm_page *page)
{
	int step = to_host(vm, page);

	if (step != VM_DONE)
		return step;
	return page->transfer ? VM_WAIT : vm_spill(vm, page);
}

static int page_step(struct vmem *vm, const struct order *order, struct vm_page *page)
{
	if (!page)
		return VM_DONE;
	if (order->kind == VM_ORDER_UNMAP)
		return vm_unmap(vm, page);
	/* A lease that came after the advice overrides it. */
	if (vm_page_held(page))
		return VM_DONE;
	return order->kind == VM_ORDER_HOST ? to_host(vm, page) : to_disk(vm, page);
}

static int range_step(struct vmem *vm, struct order *order)
{
	for (size_t i = order->next; i < order->end && i < order->next + DEPTH; i++) {
		int step = page_step(vm, order, order->region->pages[i]);

		if (step == VM_FULL)
			return i == order->next ? vm_explain_full(vm) : VM_WAIT;
		if (step < 0 || step == VM_MOVED)
			return step;
		if (step == VM_DONE && i == order->next)
			order->next++;
	}
	return order->next < order->end ? VM_WAIT : VM_DONE;
}

static void free_region(struct vmem *vm, struct order *order)
{
	vm_list_for_each(link, &order->region->made) {
		struct vm_page *page = container_of(link, struct vm_page, in_region);

		page->kept = false;
		vm_page_discard(vm, page);
	}
	vm_region_free(order->region);
	order->region = NULL;
}

static int order_step(struct vmem *vm, struct order *order)
{
	int step = VM_DONE;

	if (order->kind != VM_ORDER_FREE)
		step = range_step(vm, order);
	else if (order->region)
		free_region(vm, order);
	if (step != VM_DONE || order->kind == VM_ORDER_UNMAP)
		return step;
	/* The caller wants the memory for something else. A frame that will not go stays pooled. */
	step = vm_pool_trim(vm, &vm->device);
	if (step != VM_MOVED && order->kind != VM_ORDER_HOST)
		step = vm_pool_trim(vm, &vm->host);
	return step == VM_MOVED ? VM_MOVED : VM_DONE;
}

int vm_orders_step(struct vmem *vm)
{
	vm_list_for_each(link, &vm->orders) {
		struct order *order = container_of(link, struct order, link);
		int step = vm->broken.code ? vm_error_raise(&vm->broken) : order_step(vm, order);

		if (step == VM_WAIT)
			continue;
		if (step < 0)
			vm_error_save(&order->failure, step);
		if (step != VM_MOVED) {
			vm_list_remove(link);
			pthread_cond_broadcast(&vm->changed);
		}
		return VM_MOVED;
	}
	return VM_DONE;
}

int vm_order(struct vmem *vm, enum vm_order_kind kind, struct vm_region *region, size_t first,
	     size_t end)
{
	struct order order = { .kind = kind, .region = region, .next = first, .end = end };

	vm_list_push_back(&vm->orders, &order.link);
	vm_mover_call(vm);
	while (vm_list_linked(&order.link))
		pthread_cond_wait(&vm->changed, &vm->lock);
	return order.failure.code ? vm_error_raise(&order.failure) : 0;
}
