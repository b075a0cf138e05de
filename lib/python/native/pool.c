// SPDX-License-Identifier: MIT
/* The memory behind a torch.cuda.MemPool: a region for each segment, kept and leased until parked.
 */
#include <pthread.h>
#include <stdlib.h>

#include "python/native/native.h"

struct segment {
	struct vm_list link;
	struct vmpy_hold *pool; /* its handle is the pager's */
	struct vmem_span span;
	struct vmem_lease *lease; /* null while parked */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct vm_list segments = { &segments, &segments };
static _Thread_local struct vmpy_hold *current;

static struct segment *segment_at(struct vm_list *link)
{
	return container_of(link, struct segment, link);
}

static int advise(const struct segment *segment, enum vmem_advice advice)
{
	return vmpy_carry(
		vmem_advise(segment->pool->handle, segment->span.addr, segment->span.size, advice));
}

/*
 * Kept, so that other leases know not to wait for these pages; leased, so that they count as
 * written. The caller waits for the default stream before any other uses them.
 */
static int pin(struct segment *segment)
{
	int err = advise(segment, VMEM_ADVISE_KEEP);

	if (err)
		return err;
	err = vmpy_carry(
		vmem_acquire(segment->pool->handle, &segment->span, 1, NULL, &segment->lease));
	if (err) {
		segment->lease = NULL;
		advise(segment, VMEM_ADVISE_NORMAL);
	}
	return err;
}

static int unpin(struct segment *segment)
{
	int err = segment->lease ? vmpy_carry(vmem_release(segment->lease)) : 0;

	segment->lease = NULL;
	return err ? err : advise(segment, VMEM_ADVISE_NORMAL);
}

/* Any stream may be using a pool's memory. */
static int drain(const struct vmpy_hold *pool)
{
	const struct vm_gpu *gpu = &pool->pager->gpu;
	int err = vm_gpu_enter(gpu);

	if (err)
		return err;
	err = vm_cuda_check(gpu->cu, "cuCtxSynchronize", gpu->cu->CtxSynchronize());
	vm_gpu_leave(gpu);
	return err;
}

static int end_pool(struct vmpy_hold *pool)
{
	return 0;
}

int vmpy_pool_create(struct vmpy_hold *pager, struct vmpy_hold **result)
{
	struct vmpy_hold *hold = vmpy_hold_new(1);

	if (!hold)
		return vmpy_no_memory();
	hold->handle = pager->handle;
	hold->end = end_pool;
	return vmpy_hold_finish(hold, 0, &pager, 1, result);
}

int vmpy_pool_park(struct vmpy_hold *pool, enum vmem_advice advice)
{
	int err = drain(pool);

	pthread_mutex_lock(&lock);
	vm_list_for_each(link, &segments) {
		if (err || segment_at(link)->pool != pool)
			continue;
		err = unpin(segment_at(link));
		if (!err)
			err = advise(segment_at(link), advice);
	}
	pthread_mutex_unlock(&lock);
	return err;
}

int vmpy_pool_restore(struct vmpy_hold *pool)
{
	int err = 0;

	pthread_mutex_lock(&lock);
	vm_list_for_each(link, &segments)
		if (!err && segment_at(link)->pool == pool && !segment_at(link)->lease)
			err = pin(segment_at(link));
	pthread_mutex_unlock(&lock);
	return err ? err : vmpy_wait(pool->pager, NULL);
}

struct vmpy_hold *vmpy_pool_use(struct vmpy_hold *pool)
{
	struct vmpy_hold *before = current;

	current = pool;
	return before;
}

static void destroy(struct segment *segment)
{
	unpin(segment);
	vmem_unreserve(segment->pool->handle, segment->span.addr);
	vmpy_drop(segment->pool);
	free(segment);
}

/* A null result is PyTorch's cue to free its cache, try again, and then raise. */
void *vmpy_pool_allocate(size_t size, int device, CUstream stream)
{
	struct segment *segment;

	if (!current || device != current->pager->gpu.ordinal)
		return NULL;
	segment = malloc(sizeof(*segment));
	if (!segment)
		return NULL;
	*segment = (struct segment){ .pool = current, .span = { NULL, size, VMEM_WRITE, 0 } };
	if (vmem_reserve(current->handle, size, VMEM_RESERVE_BULK, &segment->span.addr)) {
		free(segment);
		return NULL;
	}
	vmpy_keep(current);
	if (pin(segment) || vmpy_wait(current->pager, NULL)) {
		destroy(segment);
		return NULL;
	}
	pthread_mutex_lock(&lock);
	vm_list_push_back(&segments, &segment->link);
	pthread_mutex_unlock(&lock);
	return segment->span.addr;
}

/* PyTorch counts on this to wait for the GPU, as cudaFree() does. */
void vmpy_pool_free(void *addr, size_t size, int device, CUstream stream)
{
	struct segment *found = NULL;

	pthread_mutex_lock(&lock);
	vm_list_for_each(link, &segments)
		if (segment_at(link)->span.addr == addr)
			found = segment_at(link);
	if (found)
		vm_list_remove(&found->link);
	pthread_mutex_unlock(&lock);
	if (!found)
		return;
	drain(found->pool);
	destroy(found);
}
