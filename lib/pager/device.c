// SPDX-License-Identifier: MIT
/* Bringing a page onto the device, and choosing the page that makes way for it. */
#include "pager/mover.h"

#define VICTIM_LOOKS 8
/* Loads after which a page stays with its home, even one that is refilled too soon. */
#define RESTLESS_LOADS 3

static struct vm_page *page_of(struct vm_entry *entry)
{
	return entry ? container_of(entry, struct vm_page, on_device) : NULL;
}

int vm_clean(struct vmem *vm, struct vm_page *page, enum vm_urgency urgency)
{
	struct vm_frame *host;
	int step;

	if (!vm_page_dirty(page))
		return VM_DONE;
	step = vm_host_take(vm, page->size, urgency, &host);
	if (step != VM_DONE)
		return step;
	vm->mover.in_hand = host;
	vm_page_occupy(page);
	step = vm_lane_drain(vm, page, host);
	vm_page_vacate(vm, page);
	vm->mover.in_hand = NULL;
	if (step) {
		vm_pool_put(&vm->host, host);
		return step;
	}
	page->host = host;
	vm_page_settle(vm, page);
	return VM_MOVED;
}

int vm_evict(struct vmem *vm, struct vm_page *page, enum vm_urgency urgency)
{
	struct vm_frame *frame = page->frame;
	int step = vm_clean(vm, page, urgency);

	if (step != VM_DONE)
		return step;
	vm_page_drop_frame(vm, page);
	vm_level_evicted(&vm->device_level, &page->on_device);
	step = frame->draining ? vm_unmap(vm, page) : VM_MOVED;
	return step < 0 ? step : VM_MOVED;
}

/* Evicts for want of room, which starts the writing back of other pages ahead of need. */
static int displace(struct vmem *vm, struct vm_page *victim, enum vm_urgency urgency)
{
	int step;

	vm->pressure_until = vm->clock + vm->device.limit;
	step = vm_evict(vm, victim, urgency);
	if (step != VM_FULL || vm_list_empty(&vm->hollow))
		return step;
	return vm_evict(vm, container_of(vm->hollow.next, struct vm_page, as_hollow), urgency);
}

/* Whether taking the page's frame would have to wait for the GPU. */
static bool lingers(struct vmem *vm, const struct vm_page *page)
{
	return !vm_page_aliased(page) && vm_fence_set_poll(&vm->fences, &page->frame->uses) != 1;
}

/* The policy's choice; or one close behind it whose frame is of use at once. */
static struct vm_page *choose_victim(struct vmem *vm, uint32_t size, enum vm_urgency urgency)
{
	struct vm_entry *entry = NULL;

	for (int looks = 0; looks < VICTIM_LOOKS; looks++) {
		entry = vm_level_victim(&vm->device_level, entry, VM_TIDYING);
		if (!entry)
			break;
		if (entry->size == size && !lingers(vm, page_of(entry)))
			return page_of(entry);
	}
	return page_of(vm_level_victim(&vm->device_level, NULL, urgency));
}

static int make_room(struct vmem *vm, uint32_t size, enum vm_urgency urgency)
{
	struct vm_pool *pool = &vm->device;
	struct vm_page *victim = choose_victim(vm, size, urgency);
	uint64_t need = urgency == VM_DEMANDED ? vm_max(size, vm->tally[VM_UNPLACED]) : size;
	bool coming = vm_pool_room(pool) + pool->draining_bytes >= need;
	bool cheap = victim && !victim->on_device.fixed && !lingers(vm, victim);
	int step = victim && (cheap || !coming) ? displace(vm, victim, urgency) : VM_FULL;

	return step == VM_FULL ? vm_await_draining(vm) : step;
}

enum homecoming { EVICT_OWNER, WAIT_FOR_OWNER, MOVE_HOUSE };

/* What to do about the page that has this one's home, when there is no room to spare. */
static enum homecoming homecoming(struct vmem *vm, const struct vm_page *page,
				  enum vm_urgency urgency)
{
	const struct vm_frame *home = page->mapped;
	const struct vm_page *owner = home->owner;

	if (owner->on_device.fixed || owner->kept)
		return MOVE_HOUSE;
	/* A copy into a frame that was filled a moment ago cannot overlap that page's work. */
	if (page->loads < RESTLESS_LOADS &&
	    vm->loaded_bytes - home->filled_at < vm->device_level.ring / 2)
		return MOVE_HOUSE;
	if (urgency == VM_DEMANDED)
		return owner->pins ? MOVE_HOUSE : EVICT_OWNER;
	return owner->pins || vm_entry_expected(&owner->on_device) ? WAIT_FOR_OWNER : EVICT_OWNER;
}

/* A step that gives the page a frame: its home if it can, which spares a remapping. */
static int place(struct vmem *vm, struct vm_page *page, enum vm_urgency urgency)
{
	struct vm_frame *frame = page->mapped;
	int step = VM_DONE;

	if (frame && frame->owner && vm_pool_room(&vm->device) < page->size) {
		enum homecoming plan = homecoming(vm, page, urgency);

		if (plan != MOVE_HOUSE)
			return plan == EVICT_OWNER ? displace(vm, frame->owner, urgency) : VM_WAIT;
	}
	if (frame && !frame->owner && (!frame->draining || vm_frame_leaver(frame) == page))
		vm_pool_claim(&vm->device, frame);
	else
		step = vm_pool_take(vm, &vm->device, page->size, &frame);
	if (step == VM_FULL)
		return make_room(vm, page->size, urgency);
	if (step != VM_DONE)
		return step;
	frame->owner = page;
	vm->loaded_bytes += page->size;
	frame->filled_at = vm->loaded_bytes;
	page->frame = frame;
	page->loads += page->loads < RESTLESS_LOADS;
	vm_page_settle(vm, page);
	return VM_MOVED;
}

int vm_load_frame(struct vmem *vm, struct vm_page *page, enum vm_urgency urgency)
{
	bool fetch = page->fetchers || !page->pins || urgency != VM_DEMANDED;
	int step;

	if (page->content == VM_VALID || (page->content == VM_BLANK && !fetch))
		return VM_DONE;
	step = fetch ? vm_stage(vm, page, urgency) : VM_DONE;
	if (step != VM_DONE)
		return step;
	if (!page->frame)
		return place(vm, page, urgency);
	vm_page_occupy(page);
	step = vm_lane_fill(vm, page, fetch);
	vm_page_vacate(vm, page);
	if (step)
		return step;
	page->content = fetch ? VM_VALID : VM_BLANK;
	vm_page_settle(vm, page);
	return VM_MOVED;
}

/* The copy goes first, through the frame's private address, so that the mapping overlaps it. */
int vm_load(struct vmem *vm, struct vm_page *page, enum vm_urgency urgency)
{
	int step;

	vm->mover.serving = page;
	step = vm_load_frame(vm, page, urgency);
	if (step == VM_FULL && urgency == VM_DEMANDED)
		step = vm_host_unjam(vm);
	vm->mover.serving = NULL;
	return step == VM_DONE ? vm_map(vm, page) : step;
}
