// SPDX-License-Identifier: MIT
/* What is behind a page's address. */
#include "pager/mover.h"

/*
 * Polls whether the page's leased work has ended. Its home frame knows: either the fences are
 * still in its `uses`, or the fill for a later owner has waited for them.
 */
static int address_idle(struct vmem *vm, const struct vm_page *page)
{
	const struct vm_frame *home = page->mapped;
	const struct vm_page *owner = home->owner;
	int done = 1;

	if (!owner || owner == page || owner->content == VM_STALE)
		done = vm_fence_set_poll(&vm->fences, &home->uses);
	return done == 1 ? vm_fence_poll(&vm->fences, home->filled) : done;
}

int vm_unmap(struct vmem *vm, struct vm_page *page)
{
	struct vm_frame *home = page->mapped;
	int step = home ? vm_await(vm, address_idle(vm, page)) : VM_DONE;

	if (!home || step != VM_DONE)
		return step;
	vm_page_occupy(page);
	pthread_mutex_unlock(&vm->lock);
	step = VM_CU(vm->gpu.cu, MemUnmap, page->address, page->size);
	pthread_mutex_lock(&vm->lock);
	vm->map_calls++;
	vm_page_vacate(vm, page);
	if (step)
		return step;
	vm_list_remove(&page->as_alias);
	page->mapped = NULL;
	page->accessible = false;
	if (home->draining && !vm_page_aliased(page)) {
		vm_pool_claim(&vm->device, home);
		vm_pool_put(&vm->device, home);
	}
	return VM_MOVED;
}

int vm_map(struct vmem *vm, struct vm_page *page)
{
	struct vm_frame *frame = page->frame;
	bool mapped = page->mapped == frame;
	int err = 0;

	if (mapped && page->accessible)
		return VM_DONE;
	if (page->mapped && !mapped)
		return vm_unmap(vm, page);
	vm->map_calls += !mapped;
	vm_page_occupy(page);
	pthread_mutex_unlock(&vm->lock);
	if (!mapped)
		err = VM_CU(vm->gpu.cu, MemMap, page->address, page->size, 0, frame->memory.handle,
			    0);
	mapped = !err;
	if (mapped)
		err = vm_memory_allow(&vm->gpu, page->address, page->size);
	pthread_mutex_lock(&vm->lock);
	vm_page_vacate(vm, page);
	if (mapped && !page->mapped) {
		page->mapped = frame;
		vm_list_push_back(&frame->aliases, &page->as_alias);
	}
	page->accessible = !err;
	return err ? err : VM_MOVED;
}

struct vm_page *vm_frame_leaver(const struct vm_frame *frame)
{
	/* It was the last to be mapped, as no other page can come to the frame while it is there.
	 */
	return container_of(frame->aliases.prev, struct vm_page, as_alias);
}

int vm_unmap_drained(struct vmem *vm)
{
	int result = VM_DONE;

	/* Callers only ever add to this list, so it can be walked across the unmappings. */
	vm_list_for_each_safe(link, &vm->device.draining) {
		int step = vm_unmap(vm, vm_frame_leaver(container_of(link, struct vm_frame, link)));

		if (step < 0)
			return step;
		if (result != VM_MOVED)
			result = step;
	}
	return result;
}

int vm_await_draining(struct vmem *vm)
{
	struct vm_list *draining = &vm->device.draining;

	if (vm_list_empty(draining))
		return VM_FULL;
	return vm_unmap(vm, vm_frame_leaver(container_of(draining->next, struct vm_frame, link)));
}
