// SPDX-License-Identifier: MIT
/* Stream-ordered allocation. Memory exists from the call on, and goes when its free runs. */
#include <stdlib.h>

#include "sim/memory.h"
#include "sim/stream.h"

struct sim_pool {
	struct sim_object object;
	struct sim_device *device;
	uint64_t most;
	uint64_t used;
	uint64_t peak;
	bool destroyed;
};

void sim_pool_credit(struct sim_pool *pool, uint64_t size)
{
	pool->used -= size;
	if (pool->destroyed && !pool->used)
		free(pool);
}

static void destroy_pool(struct sim_object *object)
{
	struct sim_pool *pool = (struct sim_pool *)object;

	pool->destroyed = true;
	sim_pool_credit(pool, 0);
}

CUresult sim_MemPoolCreate(CUmemoryPool *handle, const CUmemPoolProps *properties)
{
	struct sim_pool *pool;

	if (!handle || !properties || properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
	    properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
	    !sim_device(properties->location.id))
		return CUDA_ERROR_INVALID_VALUE;
	pool = sim_object_new(sizeof(*pool), SIM_POOL, NULL, destroy_pool);
	if (!pool)
		return CUDA_ERROR_OUT_OF_MEMORY;
	pool->device = sim_device(properties->location.id);
	pool->most = properties->maxSize ?: UINT64_MAX;
	*handle = (CUmemoryPool)pool->object.handle;
	return CUDA_SUCCESS;
}

CUresult sim_MemPoolDestroy(CUmemoryPool handle)
{
	const struct sim_pool *pool = sim_object_find((uintptr_t)handle, SIM_POOL);

	if (!pool || pool->device->pool == handle)
		return CUDA_ERROR_INVALID_VALUE;
	return sim_handle_destroy(handle, SIM_POOL);
}

CUresult sim_DeviceGetDefaultMemPool(CUmemoryPool *handle, CUdevice ordinal)
{
	CUmemPoolProps properties = { .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
				      .location = { CU_MEM_LOCATION_TYPE_DEVICE, ordinal } };
	struct sim_device *device = sim_device(ordinal);
	CUresult result;

	if (!device || !handle)
		return device ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_INVALID_DEVICE;
	result = device->pool ? CUDA_SUCCESS : sim_MemPoolCreate(&device->pool, &properties);
	*handle = device->pool;
	return result;
}

CUresult sim_DeviceGetMemPool(CUmemoryPool *handle, CUdevice ordinal)
{
	return sim_DeviceGetDefaultMemPool(handle, ordinal);
}

CUresult sim_MemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value)
{
	const struct sim_pool *pool = sim_object_find((uintptr_t)handle, SIM_POOL);

	if (!pool || !value)
		return CUDA_ERROR_INVALID_VALUE;
	switch (attribute) {
	case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
	case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
		*(uint64_t *)value = pool->used;
		return CUDA_SUCCESS;
	case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
	case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
		*(uint64_t *)value = pool->peak;
		return CUDA_SUCCESS;
	}
	return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult sim_MemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool handle,
				   CUstream target)
{
	struct sim_pool *pool = sim_object_find((uintptr_t)handle, SIM_POOL);
	struct sim_stream *stream;
	CUresult result = pool ? sim_stream_find(target, &stream) : CUDA_ERROR_INVALID_VALUE;

	if (result)
		return result;
	if (stream->capture)
		return CUDA_ERROR_NOT_SUPPORTED;
	if (size > pool->most - pool->used)
		return CUDA_ERROR_OUT_OF_MEMORY;
	result = sim_allocate(pool->device, address, size);
	if (result)
		return result;
	sim_mapping_find(*address, 1)->pool = pool;
	pool->used += size;
	pool->peak = vm_max(pool->peak, pool->used);
	return CUDA_SUCCESS;
}

CUresult sim_MemAllocAsync(CUdeviceptr *address, size_t size, CUstream target)
{
	struct sim_stream *stream;
	CUmemoryPool pool;
	CUresult result = sim_stream_find(target, &stream);

	if (!result)
		result = sim_DeviceGetMemPool(&pool, stream->object.owner->ordinal);
	return result ?: sim_MemAllocFromPoolAsync(address, size, pool, target);
}

static CUresult run_free(struct sim_device *device, void *payload)
{
	struct sim_mapping *mapping = sim_mapping_find(*(uint64_t *)payload, 1);

	if (!mapping || !mapping->freeing)
		return CUDA_ERROR_ILLEGAL_ADDRESS;
	sim_deallocate(mapping);
	return CUDA_SUCCESS;
}

CUresult sim_MemFreeAsync(CUdeviceptr address, CUstream target)
{
	struct sim_mapping *mapping = sim_mapping_find(address, 1);
	struct sim_stream *stream;
	struct sim_op *op;
	CUresult result = sim_stream_find(target, &stream);

	if (result || !address)
		return result;
	if (!mapping || mapping->origin != SIM_ALLOCATED || mapping->range.start != address ||
	    mapping->freeing || stream->capture)
		return CUDA_ERROR_INVALID_VALUE;
	op = sim_op_new(run_free, sizeof(address));
	if (op)
		*(uint64_t *)op->payload = address;
	result = sim_submit(stream, op);
	mapping->freeing = !result;
	return result;
}
