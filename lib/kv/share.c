// SPDX-License-Identifier: MIT
/* Lends pages, counts who names them, and copies them for those who would write. */
#include "kv/share.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "kv/state.h"
#include "pager/client.h"

#define NO_BOOKS "no memory for the books of shared pages"

int vm_kv_sharing_create(struct vmem_kv *kv)
{
	uint32_t groups = vm_kv_groups(&kv->config), count = groups + (kv->state != NULL);
	struct vm_kv_sharing *sharing =
		calloc(1, sizeof(*sharing) + count * sizeof(*sharing->areas));

	if (!sharing)
		return vm_fail(ENOMEM, NO_BOOKS);
	kv->sharing = sharing;
	pthread_mutex_init(&sharing->lock, NULL);
	sharing->rows = calloc((size_t)kv->config.max_sequences * count, sizeof(*sharing->rows));
	if (!sharing->rows)
		return vm_fail(ENOMEM, NO_BOOKS);
	sharing->area_count = count;
	for (uint32_t i = 0; i < groups; i++) {
		struct vm_kv_place place =
			vm_kv_place(&kv->config, i * kv->config.layers_per_group);

		sharing->areas[i] =
			(struct vm_kv_area){ kv->regions[i],   place.slot_bytes,  place.token_bytes,
					     place.lead_bytes, place.first_layer, place.layers };
	}
	if (kv->state)
		sharing->areas[groups] = (struct vm_kv_area){
			.base = kv->state,
			.slot_bytes = vm_kv_state_bytes(&kv->config),
			.lead_bytes = vm_kv_state_bytes(&kv->config),
		};
	return 0;
}

/* Takes pages [first, end) out of a sequence's row. */
static void forget(struct vm_kv_row *row, uint64_t first, uint64_t end)
{
	for (uint64_t i = first; i < vm_min(end, row->count); i++) {
		struct vm_kv_page *page = row->pages[i];

		if (page && !--page->sequences && !page->holds)
			free(page);
		row->pages[i] = NULL;
	}
	if (end >= row->count)
		row->count = vm_min(row->count, first);
}

void vm_kv_sharing_destroy(struct vmem_kv *kv)
{
	struct vm_kv_sharing *sharing = kv->sharing;

	if (!sharing)
		return;
	for (size_t i = 0; i < (size_t)kv->config.max_sequences * sharing->area_count; i++) {
		if (!sharing->rows[i].pages)
			continue;
		forget(&sharing->rows[i], 0, UINT64_MAX);
		free(sharing->rows[i].pages);
	}
	if (sharing->shelf)
		vmem_unreserve(kv->vm, sharing->shelf);
	pthread_mutex_destroy(&sharing->lock);
	free(sharing->vacant);
	free(sharing->rows);
	free(sharing);
}

static int lengthen(struct vm_kv_row *row, uint64_t count)
{
	struct vm_kv_page **pages;

	if (count <= row->count)
		return 0;
	pages = reallocarray(row->pages, count, sizeof(struct vm_kv_page *));
	if (!pages)
		return vm_fail(ENOMEM, NO_BOOKS);
	row->pages = pages;
	while (row->count < count)
		pages[row->count++] = NULL;
	return 0;
}

int vm_kv_lend(struct vmem_kv *kv, uint32_t sequence, uint32_t area, uint64_t bytes,
	       uint64_t frozen)
{
	struct vm_kv_row *row = vm_kv_row(kv, sequence, area);
	uint64_t count = vm_div_up(bytes, VMEM_PAGE_SIZE);
	int err = lengthen(row, count);

	if (err)
		return err;
	for (uint64_t i = 0; i < count; i++) {
		if (row->pages[i])
			continue;
		row->pages[i] = calloc(1, sizeof(struct vm_kv_page));
		if (!row->pages[i])
			return vm_fail(ENOMEM, NO_BOOKS);
		row->pages[i]->sequences = 1;
	}
	row->frozen = vm_max(row->frozen, frozen);
	return 0;
}

static char *shelved(const struct vmem_kv *kv, const struct vm_kv_page *page)
{
	return kv->sharing->shelf + page->place * VMEM_PAGE_SIZE;
}

int vm_kv_borrow(struct vmem_kv *kv, uint32_t sequence, uint32_t area,
		 struct vm_kv_page *const *pages, uint64_t count, const char *from)
{
	struct vm_kv_row *row = vm_kv_row(kv, sequence, area);
	char *to = vm_kv_address(kv, sequence, area);
	int err = lengthen(row, count);

	for (uint64_t i = 0; i < count && !err; i++) {
		err = vm_share(kv->vm, to + i * VMEM_PAGE_SIZE,
			       from ? from + i * VMEM_PAGE_SIZE : shelved(kv, pages[i]),
			       VMEM_PAGE_SIZE);
		if (err)
			break;
		row->pages[i] = pages[i];
		pages[i]->sequences++;
	}
	return err;
}

/* Held pages are distinct and written, so the shelf needs no more places than the tiers hold. */
static int make_shelf(struct vmem_kv *kv)
{
	struct vm_kv_sharing *sharing = kv->sharing;
	struct vmem_stats stats = { .size = sizeof(stats) };
	void *shelf;
	int err = vmem_stats(kv->vm, &stats);

	if (err)
		return err;
	sharing->places = stats.capacity_bytes / VMEM_PAGE_SIZE;
	if (!sharing->vacant)
		sharing->vacant = calloc(sharing->places, sizeof(*sharing->vacant));
	if (!sharing->vacant)
		return vm_fail(ENOMEM, NO_BOOKS);
	err = vmem_reserve(kv->vm, sharing->places * VMEM_PAGE_SIZE, vm_kv_region_flags(kv),
			   &shelf);
	if (!err)
		sharing->shelf = shelf;
	return err;
}

int vm_kv_hold(struct vmem_kv *kv, struct vm_kv_page *page, const char *address)
{
	struct vm_kv_sharing *sharing = kv->sharing;
	int err = sharing->shelf ? 0 : make_shelf(kv);

	if (err)
		return err;
	if (!page->holds) {
		if (!sharing->vacant_count && sharing->places_used == sharing->places)
			return vm_fail(ENOSPC, "prefixes fill all three tiers: forget some");
		page->place = sharing->vacant_count ? sharing->vacant[--sharing->vacant_count] :
						      sharing->places_used++;
		err = vm_share(kv->vm, shelved(kv, page), address, VMEM_PAGE_SIZE);
	}
	if (err)
		sharing->vacant[sharing->vacant_count++] = page->place;
	else
		page->holds++;
	return err;
}

bool vm_kv_unhold(struct vmem_kv *kv, struct vm_kv_page *page)
{
	if (--page->holds)
		return false;
	/* Should this fail, the page goes when its place is next taken. */
	vmem_advise(kv->vm, shelved(kv, page), VMEM_PAGE_SIZE, VMEM_ADVISE_DISCARD);
	kv->sharing->vacant[kv->sharing->vacant_count++] = page->place;
	if (page->sequences)
		return false;
	free(page);
	return true;
}

/* Parts @address from its page, which is also at @old, and copies the first @bytes back. */
static int copy_page(struct vmem_kv *kv, char *address, char *old, uint64_t bytes, CUstream stream)
{
	const struct vmem_span spans[] = {
		{ .addr = old, .size = bytes, .access = VMEM_READ },
		{ .addr = address, .size = bytes, .access = VMEM_WRITE | VMEM_OVERWRITE },
	};
	struct vmem_lease *lease;
	struct vm_error failure;
	int err = vmem_advise(kv->vm, address, VMEM_PAGE_SIZE, VMEM_ADVISE_DISCARD);

	if (err)
		return err;
	err = vmem_acquire(kv->vm, spans, ARRAY_SIZE(spans), stream, &lease);
	if (!err)
		err = vm_kv_release(lease, VM_CU(kv->gpu->cu, MemcpyDtoDAsync, (CUdeviceptr)address,
						 (CUdeviceptr)old, bytes, stream));
	if (!err)
		return 0;
	vm_error_save(&failure, err);
	err = vm_share(kv->vm, address, old, VMEM_PAGE_SIZE);
	return err ? err : vm_error_raise(&failure);
}

static int own_page(struct vmem_kv *kv, struct vm_kv_row *row, uint64_t index, char *address,
		    uint64_t bytes, CUstream stream)
{
	struct vm_kv_page *page;
	struct vm_error failure;
	int err;

	pthread_mutex_lock(&kv->sharing->lock);
	page = index < row->count ? row->pages[index] : NULL;
	err = page ? vm_kv_hold(kv, page, address) : 0;
	pthread_mutex_unlock(&kv->sharing->lock);
	if (!page || err)
		return err;
	err = copy_page(kv, address, shelved(kv, page), bytes, stream);
	if (err)
		vm_error_save(&failure, err);
	pthread_mutex_lock(&kv->sharing->lock);
	if (!err) {
		row->pages[index] = NULL;
		page->sequences--;
	}
	vm_kv_unhold(kv, page);
	pthread_mutex_unlock(&kv->sharing->lock);
	return err ? vm_error_raise(&failure) : 0;
}

int vm_kv_own(struct vmem_kv *kv, uint32_t sequence, uint32_t area, uint64_t start, uint64_t end,
	      uint64_t keep, CUstream stream)
{
	for (uint64_t at = vm_round_down(start, VMEM_PAGE_SIZE); at < end; at += VMEM_PAGE_SIZE) {
		int err = own_page(kv, vm_kv_row(kv, sequence, area), at / VMEM_PAGE_SIZE,
				   vm_kv_address(kv, sequence, area) + at,
				   vm_min(keep - at, VMEM_PAGE_SIZE), stream);

		if (err)
			return vm_fail(-err, "cannot copy a shared page for sequence %u: %s",
				       sequence, vm_error_text());
	}
	return 0;
}

int vm_kv_own_leads(struct vmem_kv *kv, uint32_t sequence, CUstream stream)
{
	int err = 0;

	for (uint32_t area = 0; area < kv->sharing->area_count && !err; area++)
		err = vm_kv_own(kv, sequence, area, 0, kv->sharing->areas[area].lead_bytes,
				UINT64_MAX, stream);
	return err;
}

void vm_kv_regain_leads(struct vmem_kv *kv, uint32_t sequence)
{
	pthread_mutex_lock(&kv->sharing->lock);
	for (uint32_t area = 0; area < kv->sharing->area_count; area++)
		forget(vm_kv_row(kv, sequence, area), 0,
		       vm_div_up(kv->sharing->areas[area].lead_bytes, VMEM_PAGE_SIZE));
	pthread_mutex_unlock(&kv->sharing->lock);
}

int vm_kv_discard(struct vmem_kv *kv, uint32_t sequence, uint32_t area, uint64_t start,
		  uint64_t end)
{
	int err = vmem_advise(kv->vm, vm_kv_address(kv, sequence, area) + start, end - start,
			      VMEM_ADVISE_DISCARD);

	if (err)
		return err;
	pthread_mutex_lock(&kv->sharing->lock);
	forget(vm_kv_row(kv, sequence, area), start / VMEM_PAGE_SIZE, end / VMEM_PAGE_SIZE);
	pthread_mutex_unlock(&kv->sharing->lock);
	return 0;
}

int vm_kv_thaw(struct vmem_kv *kv, uint32_t sequence, uint32_t tokens, CUstream stream)
{
	for (uint32_t area = 0; area < kv->sharing->area_count; area++) {
		uint64_t end = vm_kv_area_bytes(&kv->sharing->areas[area], tokens);
		int err = 0;

		if (end < vm_kv_row(kv, sequence, area)->frozen && end % VMEM_PAGE_SIZE)
			err = vm_kv_own(kv, sequence, area, end, end, UINT64_MAX, stream);
		if (err)
			return err;
	}
	return 0;
}

void vm_kv_lower_frozen(struct vmem_kv *kv, uint32_t sequence, uint32_t area)
{
	struct vm_kv_row *row = vm_kv_row(kv, sequence, area);

	pthread_mutex_lock(&kv->sharing->lock);
	while (row->count && !row->pages[row->count - 1])
		row->count--;
	row->frozen = vm_min(row->frozen, row->count * VMEM_PAGE_SIZE);
	pthread_mutex_unlock(&kv->sharing->lock);
}

/* Where a span lies. */
struct site {
	uint32_t sequence;
	uint32_t area;
	uint64_t start;
	uint64_t end; /* of the part that is frozen */
};

/* False if no byte of it is frozen. */
static bool find_frozen(const struct vmem_kv *kv, const struct vmem_span *span, struct site *site)
{
	for (site->area = 0; site->area < kv->sharing->area_count; site->area++) {
		const struct vm_kv_area *area = &kv->sharing->areas[site->area];
		uint64_t offset = (uintptr_t)span->addr - (uintptr_t)area->base;

		if (offset >= area->slot_bytes * kv->config.max_sequences)
			continue;
		site->sequence = offset / area->slot_bytes;
		site->start = offset % area->slot_bytes;
		site->end = vm_min(site->start + span->size,
				   vm_kv_row(kv, site->sequence, site->area)->frozen);
		return site->start < site->end;
	}
	return false;
}

static bool any_lent(struct vmem_kv *kv, const struct site *site)
{
	const struct vm_kv_row *row = vm_kv_row(kv, site->sequence, site->area);
	bool lent = false;

	pthread_mutex_lock(&kv->sharing->lock);
	for (uint64_t i = site->start / VMEM_PAGE_SIZE;
	     i < row->count && i * VMEM_PAGE_SIZE < site->end; i++)
		lent |= row->pages[i] != NULL;
	pthread_mutex_unlock(&kv->sharing->lock);
	return lent;
}

/* An address that changes its page must have no other user, in any layer. */
static int own_alone(struct vmem_kv *kv, const struct site *site, CUstream stream)
{
	struct vm_kv_slot *slot = &kv->slots[site->sequence];
	bool alone;
	int err;

	pthread_mutex_lock(&kv->lock);
	alone = slot->users == 1;
	if (alone)
		slot->claimed = true;
	pthread_mutex_unlock(&kv->lock);
	if (!alone)
		return vm_fail(EBUSY,
			       "sequence %u must copy shared pages to write them, but is leased or "
			       "in another call: end that first",
			       site->sequence);
	err = vm_kv_own(kv, site->sequence, site->area, site->start, site->end, UINT64_MAX, stream);
	pthread_mutex_lock(&kv->lock);
	slot->claimed = false;
	pthread_mutex_unlock(&kv->lock);
	return err;
}

int vm_kv_own_spans(struct vmem_kv *kv, const struct vmem_span *spans, uint32_t count,
		    CUstream stream)
{
	int err = 0;

	for (const struct vmem_span *span = spans; span < spans + count && !err; span++) {
		struct site site;

		if (span->access != VMEM_READ && find_frozen(kv, span, &site) &&
		    any_lent(kv, &site))
			err = own_alone(kv, &site, stream);
	}
	return err;
}

uint64_t vm_kv_repeated(struct vmem_kv *kv, const struct vmem_span *span, uint64_t *stamp,
			bool adding)
{
	const struct vm_kv_row *row;
	uint64_t pages = 0;
	struct site site;

	if (span->access != VMEM_READ || !find_frozen(kv, span, &site))
		return 0;
	row = vm_kv_row(kv, site.sequence, site.area);
	/* Another thread's count may overwrite our stamps. That only makes a part smaller. */
	pthread_mutex_lock(&kv->sharing->lock);
	if (!*stamp)
		*stamp = ++kv->sharing->stamps;
	for (uint64_t i = site.start / VMEM_PAGE_SIZE;
	     i < row->count && i * VMEM_PAGE_SIZE < site.end; i++) {
		if (!row->pages[i])
			continue;
		pages += row->pages[i]->seen == *stamp;
		if (adding)
			row->pages[i]->seen = *stamp;
	}
	pthread_mutex_unlock(&kv->sharing->lock);
	return pages * VMEM_PAGE_SIZE;
}
