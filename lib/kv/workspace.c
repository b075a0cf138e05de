// SPDX-License-Identifier: MIT
/* Scratch memory for attention: a stream keeps its own while there are enough, else takes turns. */
#include "kv/workspace.h"

#include "base/util.h"

int vm_kv_workspaces_init(struct vm_kv_workspaces *pool, const struct vm_cuda *cu,
			  CUdeviceptr address, uint64_t bytes, uint64_t wanted)
{
	pool->cu = cu;
	pool->bytes = vm_min(bytes, wanted);
	pthread_mutex_init(&pool->lock, NULL);
	while (pool->bytes && pool->count < vm_min(bytes / pool->bytes, VM_KV_WORKSPACES)) {
		struct vm_kv_workspace *workspace = &pool->all[pool->count];
		int err = VM_CU(cu, EventCreate, &workspace->idle, CU_EVENT_DISABLE_TIMING);

		if (err)
			return err;
		pthread_mutex_init(&workspace->lock, NULL);
		workspace->address = address + pool->count++ * pool->bytes;
	}
	return 0;
}

void vm_kv_workspaces_destroy(struct vm_kv_workspaces *pool)
{
	if (!pool->cu)
		return;
	for (uint32_t i = 0; i < pool->count; i++) {
		pool->cu->EventDestroy(pool->all[i].idle);
		pthread_mutex_destroy(&pool->all[i].lock);
	}
	pthread_mutex_destroy(&pool->lock);
}

/* The one that @stream used last, else the one that has rested longest. */
static struct vm_kv_workspace *choose(struct vm_kv_workspaces *pool, CUstream stream)
{
	struct vm_kv_workspace *best = pool->all;

	pthread_mutex_lock(&pool->lock);
	for (struct vm_kv_workspace *each = pool->all; each < pool->all + pool->count; each++) {
		if (each->last_use && each->stream == stream) {
			best = each;
			break;
		}
		if (each->last_use < best->last_use)
			best = each;
	}
	best->stream = stream;
	best->last_use = ++pool->uses;
	pthread_mutex_unlock(&pool->lock);
	return best;
}

int vm_kv_workspaces_attend(struct vm_kv_workspaces *pool, const struct vm_kernels *kernels,
			    const struct vm_layer *layer, struct vm_attend attend, CUstream stream)
{
	struct vm_kv_workspace *workspace;
	int err;

	if (!pool->count)
		return vm_launch_attend(kernels, layer, &attend, stream);
	workspace = choose(pool, stream);
	attend.workspace = workspace->address;
	attend.workspace_bytes = pool->bytes;

	pthread_mutex_lock(&workspace->lock);
	err = VM_CU(pool->cu, StreamWaitEvent, stream, workspace->idle, 0);
	if (!err) {
		err = vm_launch_attend(kernels, layer, &attend, stream);
		/* A failed launch may have queued some kernels too. With no event, wait for them.
		 */
		if (pool->cu->EventRecord(workspace->idle, stream) != CUDA_SUCCESS) {
			CUresult waited = pool->cu->StreamSynchronize(stream);

			err = err ? err : vm_cuda_check(pool->cu, "cuStreamSynchronize", waited);
		}
	}
	pthread_mutex_unlock(&workspace->lock);
	return err;
}
