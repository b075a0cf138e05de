// SPDX-License-Identifier: MIT
/* Arenas pack tensors into a few large regions, first fit, and discard the pages that fall free. */
#include <pthread.h>
#include <stdlib.h>

#include "python/native/native.h"

#define CHUNK (4 * GIB)
#define ALIGNMENT 512 /* PyTorch's own, so that libraries choose the same kernels */

/* A piece of a chunk, which is a region. The pieces of a chunk are neighbours on the list. */
struct piece {
	struct vm_list link;
	struct vm_list free_link; /* on no list while it is a block */
	char *chunk;
	uint64_t offset;
	uint64_t size;
};

struct arena {
	pthread_mutex_t lock;
	struct vmem *vm;
	unsigned int flags;
	uint64_t page;
	struct vm_list pieces;
	struct vm_list free;
};

static struct piece *piece_at(struct vm_list *link)
{
	return container_of(link, struct piece, link);
}

/* Every block has gone, so each chunk is one piece. */
static int end_arena(struct vmpy_hold *hold)
{
	struct arena *arena = hold->handle;
	int err = 0;

	vm_list_for_each_safe(link, &arena->pieces) {
		int result = vmpy_carry(vmem_unreserve(arena->vm, piece_at(link)->chunk));

		err = result ? result : err;
		free(piece_at(link));
	}
	pthread_mutex_destroy(&arena->lock);
	free(arena);
	return err;
}

int vmpy_arena_create(struct vmpy_hold *pager, unsigned int flags, struct vmpy_hold **result)
{
	struct vmem_stats stats = { .size = sizeof(stats) };
	struct arena *arena = calloc(1, sizeof(*arena));
	struct vmpy_hold *hold = vmpy_hold_new(1);
	int err = arena && hold ? vmpy_carry(vmem_stats(pager->handle, &stats)) : vmpy_no_memory();

	if (err) {
		free(arena);
		free(hold);
		return err;
	}
	pthread_mutex_init(&arena->lock, NULL);
	arena->vm = pager->handle;
	arena->flags = flags;
	arena->page = flags & VMEM_RESERVE_BULK ? stats.bulk_page_bytes : VMEM_PAGE_SIZE;
	vm_list_init(&arena->pieces);
	vm_list_init(&arena->free);
	hold->handle = arena;
	hold->end = end_arena;
	return vmpy_hold_finish(hold, 0, &pager, 1, result);
}

static int find_room(struct arena *arena, uint64_t size, struct piece **room)
{
	uint64_t chunk_size = vm_round_up(size, CHUNK);
	void *chunk;
	int err;

	vm_list_for_each(link, &arena->free) {
		*room = container_of(link, struct piece, free_link);
		if ((*room)->size >= size)
			return 0;
	}
	*room = malloc(sizeof(**room));
	if (!*room)
		return vmpy_no_memory();
	err = vmpy_carry(vmem_reserve(arena->vm, chunk_size, arena->flags, &chunk));
	if (err) {
		free(*room);
		return err;
	}
	**room = (struct piece){ .chunk = chunk, .size = chunk_size };
	vm_list_push_back(&arena->pieces, &(*room)->link);
	vm_list_push_back(&arena->free, &(*room)->free_link);
	return 0;
}

static void remove_piece(struct piece *piece)
{
	vm_list_remove(&piece->link);
	vm_list_remove(&piece->free_link);
	free(piece);
}

static int cut(struct arena *arena, uint64_t size, struct piece *block)
{
	struct piece *room;
	int err = find_room(arena, size, &room);

	if (err)
		return err;
	*block = (struct piece){ .chunk = room->chunk, .offset = room->offset, .size = size };
	vm_list_push_back(&room->link, &block->link);
	room->offset += size;
	room->size -= size;
	if (!room->size)
		remove_piece(room);
	return 0;
}

static void absorb(struct arena *arena, struct piece *piece, struct vm_list *neighbour)
{
	struct piece *other = piece_at(neighbour);

	if (neighbour == &arena->pieces || other->chunk != piece->chunk ||
	    !vm_list_linked(&other->free_link))
		return;
	piece->offset = vm_min(piece->offset, other->offset);
	piece->size += other->size;
	remove_piece(other);
}

/* Free pieces stay in order, so that a repeated step gets the same blocks. */
static struct vm_list *next_free(struct arena *arena, const struct piece *piece)
{
	for (struct vm_list *link = piece->link.next; link != &arena->pieces; link = link->next)
		if (vm_list_linked(&piece_at(link)->free_link))
			return &piece_at(link)->free_link;
	return &arena->free;
}

static int give_back(struct arena *arena, struct piece *piece)
{
	uint64_t start = vm_round_down(piece->offset, arena->page);
	uint64_t end = vm_round_up(piece->offset + piece->size, arena->page);
	struct vm_list *before = piece->link.prev, *after = piece->link.next;

	vm_list_push_back(next_free(arena, piece), &piece->free_link);
	absorb(arena, piece, before);
	absorb(arena, piece, after);
	start = vm_max(start, vm_round_up(piece->offset, arena->page));
	end = vm_min(end, vm_round_down(piece->offset + piece->size, arena->page));
	if (start >= end)
		return 0;
	return vmpy_carry(
		vmem_advise(arena->vm, piece->chunk + start, end - start, VMEM_ADVISE_DISCARD));
}

static int end_block(struct vmpy_hold *hold)
{
	struct arena *arena = hold->parents[0]->handle;
	int err;

	pthread_mutex_lock(&arena->lock);
	err = give_back(arena, hold->detail);
	pthread_mutex_unlock(&arena->lock);
	return err;
}

int vmpy_arena_allocate(struct vmpy_hold *parent, size_t size, struct vmpy_hold **result)
{
	struct piece *block = malloc(sizeof(*block));
	struct vmpy_hold *hold = vmpy_hold_new(1);
	struct arena *arena = parent->handle;
	int err;

	pthread_mutex_lock(&arena->lock);
	err = block && hold ? cut(arena, vm_round_up(vm_max(size, 1), ALIGNMENT), block) :
			      vmpy_no_memory();
	pthread_mutex_unlock(&arena->lock);
	if (err) {
		free(block);
		free(hold);
		return err;
	}
	hold->handle = block->chunk + block->offset;
	hold->detail = block;
	hold->end = end_block;
	return vmpy_hold_finish(hold, 0, &parent, 1, result);
}

static int move(struct arena *arena, const struct vmem_span *span, enum vmem_advice advice)
{
	if (!span->size)
		return 0;
	if (advice == VMEM_ADVISE_NORMAL)
		return vmpy_carry(vmem_prefetch(arena->vm, span, 1));
	return vmpy_carry(vmem_advise(arena->vm, span->addr, span->size, advice));
}

int vmpy_arena_move(struct vmpy_hold *parent, enum vmem_advice advice)
{
	struct vmem_span run = { .access = VMEM_READ };
	struct arena *arena = parent->handle;
	int err = 0;

	pthread_mutex_lock(&arena->lock);
	vm_list_for_each(link, &arena->pieces) {
		const struct piece *piece = piece_at(link);

		if (err || vm_list_linked(&piece->free_link))
			continue;
		if (!piece->offset ||
		    (uintptr_t)run.addr + run.size != (uintptr_t)piece->chunk + piece->offset) {
			err = move(arena, &run, advice);
			run.addr = piece->chunk + piece->offset;
			run.size = 0;
		}
		run.size += piece->size;
	}
	if (!err)
		err = move(arena, &run, advice);
	pthread_mutex_unlock(&arena->lock);
	return err;
}
