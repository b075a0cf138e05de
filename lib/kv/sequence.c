// SPDX-License-Identifier: MIT
/* A sequence's life: it is added, shortened and dropped, in all layers at once. */
#include <stdlib.h>

#include "base/error.h"
#include "kv/shape.h"

static int check_alive(const struct vmem_kv *kv, uint32_t sequence)
{
	if (sequence < kv->config.max_sequences && kv->slots[sequence].alive)
		return 0;
	return vm_fail(EINVAL, "sequence %u is not alive: it was dropped, or never added",
		       sequence);
}

int vm_kv_check_sequence(const struct vmem_kv *kv, uint32_t sequence)
{
	int err = check_alive(kv, sequence);

	if (!err && kv->slots[sequence].claimed)
		return vm_fail(EBUSY,
			       "another thread is adding, truncating or dropping sequence %u",
			       sequence);
	return err;
}

int vm_kv_publish(const struct vmem_kv *kv, uint32_t layer, const struct vm_append *items,
		  uint32_t count, CUstream stream)
{
	struct vmem_span span = vm_kv_overhead_span(kv, VMEM_WRITE);
	struct vm_layer target = vm_kv_layer(kv, layer);
	struct vmem_lease *lease;
	int err = vmem_acquire(kv->vm, &span, 1, stream, &lease);

	if (err)
		return err;
	err = vm_launch_append(kv->kernels, &target, items, count, 0, 0, stream);
	return vm_kv_release(lease, err);
}

/* Discards bytes [start, end) of a slot, past which nothing is written. */
static int discard(struct vmem_kv *kv, const struct vm_kv_place *place, uint32_t sequence,
		   uint64_t start, uint64_t end)
{
	struct vmem_span span = vm_kv_span(kv, place, sequence, start, end, 0);
	struct vm_kv_track *tracks = vm_kv_track(kv, sequence, place->first_layer);
	int err = vmem_advise(kv->vm, span.addr, span.size, VMEM_ADVISE_DISCARD);

	for (uint32_t i = 0; !err && i < place->layers; i++)
		tracks[i].written = vm_min(tracks[i].written, start);
	return err;
}

int vm_kv_trim(struct vmem_kv *kv, uint32_t sequence, uint32_t group)
{
	struct vm_kv_place place = vm_kv_place(&kv->config, group * kv->config.layers_per_group);
	const struct vm_kv_track *tracks = vm_kv_track(kv, sequence, place.first_layer);
	uint64_t needed = 0, written = 0;

	for (uint32_t i = 0; i < place.layers; i++) {
		uint64_t tokens = vm_max(tracks[i].length, tracks[i].growing_to);

		if (tokens)
			needed = vm_max(needed, vm_kv_end(&place, tokens) + i * place.record_bytes);
		written = vm_max(written, tracks[i].written);
	}
	needed = vm_round_up(needed, VMEM_PAGE_SIZE);
	if (written <= needed)
		return 0;
	return discard(kv, &place, sequence, needed, vm_round_up(written, VMEM_PAGE_SIZE));
}

/* The whole slot goes, so that pages mapped ahead or as padding go too. */
static int empty(struct vmem_kv *kv, uint32_t sequence, uint32_t group)
{
	struct vm_kv_place place = vm_kv_place(&kv->config, group * kv->config.layers_per_group);

	return discard(kv, &place, sequence, 0, place.slot_bytes);
}

/* These four are under the lock. */
static void claim(struct vmem_kv *kv, uint32_t sequence)
{
	kv->slots[sequence].claimed = true;
	kv->users++;
}

static void unclaim(struct vmem_kv *kv, uint32_t sequence)
{
	kv->slots[sequence].claimed = false;
	kv->users--;
}

static int take_slot(struct vmem_kv *kv, uint32_t *sequence)
{
	if (kv->alive == kv->config.max_sequences)
		return vm_fail(EAGAIN,
			       "all %u sequences are alive: drop one, or raise max_sequences",
			       kv->alive);
	while (kv->slots[kv->first_free].alive)
		kv->first_free++;
	*sequence = kv->first_free;
	kv->slots[*sequence].alive = true;
	kv->alive++;
	claim(kv, *sequence);
	return 0;
}

static void free_slot(struct vmem_kv *kv, uint32_t sequence)
{
	kv->slots[sequence].alive = false;
	kv->alive--;
	kv->first_free = vm_min(kv->first_free, sequence);
}

static int add(struct vmem_kv *kv, CUstream stream, uint32_t *result)
{
	uint32_t sequence;
	int err;

	pthread_mutex_lock(&kv->lock);
	err = take_slot(kv, &sequence);
	pthread_mutex_unlock(&kv->lock);
	if (err)
		return err;
	/* The slot's last sequence may still have work queued, on any stream. */
	if (kv->slots[sequence].freed)
		err = VM_CU(kv->gpu->cu, StreamWaitEvent, stream, kv->slots[sequence].freed, 0);
	pthread_mutex_lock(&kv->lock);
	unclaim(kv, sequence);
	if (err)
		free_slot(kv, sequence);
	else
		*result = sequence;
	pthread_mutex_unlock(&kv->lock);
	return err;
}

int vmem_kv_add(struct vmem_kv *kv, CUstream stream, uint32_t *sequence)
{
	int err = vm_kv_usable(kv);

	if (!err && !sequence)
		err = vm_fail(EINVAL, "the pointer for the sequence's number is null");
	if (!err)
		err = vm_kv_enter(kv, "vmem_kv_add", stream);
	if (err)
		return err;
	err = add(kv, stream, sequence);
	vm_gpu_leave(kv->gpu);
	return err;
}

/* Sets a claimed sequence's lengths in device memory to at most @tokens, in one launch. */
static int publish_all(struct vmem_kv *kv, uint32_t sequence, uint32_t tokens, CUstream stream)
{
	struct vm_kv_track *tracks = vm_kv_track(kv, sequence, 0);
	struct vm_append *items = calloc(kv->config.layers, sizeof(*items));
	uint32_t count = 0;
	int err;

	if (!items)
		return vm_fail(ENOMEM, "no memory to shorten sequence %u", sequence);
	for (uint32_t layer = 0; layer < kv->config.layers; layer++) {
		if (tracks[layer].length <= tokens && !tracks[layer].unpublished)
			continue;
		items[count].sequence = layer * kv->config.max_sequences + sequence;
		items[count++].length = vm_min(tracks[layer].length, tokens);
		tracks[layer].unpublished = true;
	}
	err = count ? vm_kv_publish(kv, 0, items, count, stream) : 0;
	free(items);
	return err;
}

/* Brings a claimed sequence's books into line with what publish_all() has written. */
static void settle(struct vmem_kv *kv, uint32_t sequence, uint32_t tokens)
{
	struct vm_kv_track *tracks = vm_kv_track(kv, sequence, 0);

	pthread_mutex_lock(&kv->lock);
	for (uint32_t layer = 0; layer < kv->config.layers; layer++) {
		tracks[layer].length = vm_min(tracks[layer].length, tokens);
		tracks[layer].unpublished = false;
	}
	vm_kv_shape_cut(kv, sequence, sequence);
	pthread_mutex_unlock(&kv->lock);
}

static int record_freed(const struct vmem_kv *kv, struct vm_kv_slot *slot, CUstream stream)
{
	if (!slot->freed) {
		CUevent event;
		int err = VM_CU(kv->gpu->cu, EventCreate, &event, CU_EVENT_DISABLE_TIMING);

		if (err)
			return err;
		slot->freed = event;
	}
	return VM_CU(kv->gpu->cu, EventRecord, slot->freed, stream);
}

enum ending { TRUNCATE, DROP };

/* Changes a claimed sequence's lengths, on both sides or on neither. */
static int set_lengths(struct vmem_kv *kv, uint32_t sequence, uint32_t tokens, enum ending ending,
		       CUstream stream)
{
	int err = publish_all(kv, sequence, tokens, stream);
	struct vm_error failure;

	if (!err && ending == DROP)
		err = record_freed(kv, &kv->slots[sequence], stream);
	if (!err) {
		settle(kv, sequence, tokens);
		return 0;
	}
	vm_error_save(&failure, err);
	if (publish_all(kv, sequence, UINT32_MAX, stream) == 0)
		settle(kv, sequence, UINT32_MAX);
	return vm_error_raise(&failure);
}

static int shorten(struct vmem_kv *kv, uint32_t sequence, uint32_t tokens, enum ending ending,
		   CUstream stream)
{
	int err;

	pthread_mutex_lock(&kv->lock);
	err = vm_kv_check_sequence(kv, sequence);
	if (!err && kv->slots[sequence].users)
		err = vm_fail(EBUSY, "sequence %u is leased, or in another call: end that first",
			      sequence);
	if (!err)
		claim(kv, sequence);
	pthread_mutex_unlock(&kv->lock);
	if (err)
		return err;

	err = vm_kv_shape_check_cut(kv, sequence, tokens);
	if (!err)
		err = set_lengths(kv, sequence, tokens, ending, stream);

	for (uint32_t group = 0; !err && group < vm_kv_groups(&kv->config); group++) {
		err = ending == DROP ? empty(kv, sequence, group) : vm_kv_trim(kv, sequence, group);
		if (err)
			vm_error_set("sequence %u is cut to %u tokens, but still holds pages: %s",
				     sequence, tokens, vm_error_text());
	}
	pthread_mutex_lock(&kv->lock);
	unclaim(kv, sequence);
	if (!err && ending == DROP)
		free_slot(kv, sequence);
	pthread_mutex_unlock(&kv->lock);
	return err;
}

static int enter_and_shorten(struct vmem_kv *kv, uint32_t sequence, uint32_t tokens,
			     enum ending ending, CUstream stream)
{
	int err = vm_kv_usable(kv);

	if (!err)
		err = vm_kv_enter(kv, ending == DROP ? "vmem_kv_drop" : "vmem_kv_truncate", stream);
	if (err)
		return err;
	err = shorten(kv, sequence, tokens, ending, stream);
	vm_gpu_leave(kv->gpu);
	return err;
}

int vmem_kv_drop(struct vmem_kv *kv, uint32_t sequence, CUstream stream)
{
	return enter_and_shorten(kv, sequence, 0, DROP, stream);
}

int vmem_kv_truncate(struct vmem_kv *kv, uint32_t sequence, uint32_t tokens, CUstream stream)
{
	return enter_and_shorten(kv, sequence, tokens, TRUNCATE, stream);
}

int vmem_kv_length(struct vmem_kv *kv, uint32_t sequence, uint32_t layer, uint32_t *tokens)
{
	int err = vm_kv_usable(kv);

	if (!err && !tokens)
		err = vm_fail(EINVAL, "the pointer for the sequence's length is null");
	if (!err)
		err = vm_kv_check_layer(kv, layer);
	if (err)
		return err;
	pthread_mutex_lock(&kv->lock);
	err = check_alive(kv, sequence);
	if (!err)
		*tokens = vm_kv_track(kv, sequence, layer)->length;
	pthread_mutex_unlock(&kv->lock);
	return err;
}
