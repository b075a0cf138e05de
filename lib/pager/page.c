// SPDX-License-Identifier: MIT
/* A page's changes of state that need no driver call, and the books that follow from its state. */
#include "pager/mover.h"

unsigned int vm_page_tallies(const struct vm_page *page)
{
	bool held = vm_page_held(page), evicted = vm_page_evicted(page);

	return page->written << VM_WRITTEN | (page->written || held) << VM_PROMISED |
	       held << VM_HELD | page->kept << VM_KEPT | (held && !page->frame) << VM_UNPLACED |
	       evicted << VM_EVICTED | (evicted && !page->host) << VM_ON_DISK_ONLY;
}

static void keep_listed(struct vm_list *head, struct vm_list *link, bool belongs)
{
	if (!belongs)
		vm_list_remove(link);
	else if (!vm_list_linked(link))
		vm_list_push_back(head, link);
}

void vm_page_settle(struct vmem *vm, struct vm_page *page)
{
	unsigned int tallies = vm_page_tallies(page);
	bool evictable = page->frame && !vm_page_held(page);
	bool valid = page->content == VM_VALID;

	for (unsigned int changed = tallies ^ page->tallied; changed; changed &= changed - 1) {
		int tally = __builtin_ctz(changed);

		if (tallies >> tally & 1)
			vm->tally[tally] += page->size;
		else
			vm->tally[tally] -= page->size;
	}
	page->tallied = tallies;
	keep_listed(&vm->hollow, &page->as_hollow, evictable && !(valid && page->written));
	keep_listed(&vm->host_doubles, &page->as_host_double,
		    page->host && valid && !page->transfer);
	keep_listed(&vm->disk_doubles, &page->as_disk_double,
		    page->slots && (page->host || valid) && !page->transfer);
	vm_level_offer(&vm->device_level, &page->on_device, evictable);
	vm_level_offer(&vm->host_level, &page->on_host, page->host);
}

void vm_page_drop_frame(struct vmem *vm, struct vm_page *page)
{
	struct vm_frame *frame = page->frame;

	if (!frame)
		return;
	frame->owner = NULL;
	frame->draining = page->mapped == frame && !vm_page_aliased(page);
	vm_pool_put(&vm->device, frame);
	page->frame = NULL;
	page->content = VM_STALE;
	vm_page_settle(vm, page);
}

void vm_page_drop_host(struct vmem *vm, struct vm_page *page)
{
	if (page->host)
		vm_pool_put(&vm->host, page->host);
	page->host = NULL;
	vm_page_settle(vm, page);
}

void vm_page_drop_slots(struct vmem *vm, struct vm_page *page)
{
	if (page->slots)
		vm_slots_free(vm, page->slots, page->size);
	page->slots = NULL;
	vm_page_settle(vm, page);
}

static void drop_lower_copies(struct vmem *vm, struct vm_page *page)
{
	if (page->transfer)
		vm_transfer_abandon(vm, page);
	vm_page_drop_host(vm, page);
	vm_page_drop_slots(vm, page);
}

void vm_page_mark_dirty(struct vmem *vm, struct vm_page *page)
{
	page->written = true;
	page->content = VM_VALID;
	drop_lower_copies(vm, page);
}

void vm_page_discard(struct vmem *vm, struct vm_page *page)
{
	vm_page_unqueue(vm, page);
	page->written = false;
	page->loads = 0;
	page->last_lease = 0;
	drop_lower_copies(vm, page);
	vm_page_drop_frame(vm, page);
	vm_level_forget(&vm->device_level, &page->on_device);
	vm_level_forget(&vm->host_level, &page->on_host);
}

void vm_page_unqueue(struct vmem *vm, struct vm_page *page)
{
	if (page->hinted)
		vm->hint_bytes -= page->size;
	page->hinted = false;
	vm_list_remove(&page->queue);
}

void vm_page_demand(struct vmem *vm, struct vm_page *page)
{
	if (vm_list_linked(&page->queue) && !page->hinted)
		return;
	vm_page_unqueue(vm, page);
	vm_list_push_back(&vm->demands, &page->queue);
}

void vm_page_fail(struct vmem *vm, struct vm_page *page, int err)
{
	vm_page_unqueue(vm, page);
	vm_list_for_each(link, &vm->loading) {
		struct vmem_lease *lease = container_of(link, struct vmem_lease, as_loading);

		for (size_t i = 0; i < lease->count && !lease->failure->code; i++)
			if (lease->claims[i].page == page)
				vm_error_save(lease->failure, err);
	}
	pthread_cond_broadcast(&vm->changed);
}
