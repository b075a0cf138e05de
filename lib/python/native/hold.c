// SPDX-License-Identifier: MIT
/* Holds on the library's objects, which end in the right order however they are let go. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/size.h"
#include "python/native/native.h"

const char *vmpy_error(void)
{
	return vm_error_text();
}

int vmpy_parse_size(const char *name, const char *text, uint64_t *bytes)
{
	if (strchr(text, '%'))
		return vm_fail(EINVAL, "%s: only the VMEM_* variables take a percentage", name);
	return vm_size_parse(name, text, 0, bytes);
}

struct vmpy_hold *vmpy_hold_new(size_t parents)
{
	struct vmpy_hold *hold = calloc(1, sizeof(*hold) + parents * sizeof(void *));

	if (hold)
		hold->references = 1;
	return hold;
}

int vmpy_hold_finish(struct vmpy_hold *hold, int err, struct vmpy_hold *const *parents,
		     size_t count, struct vmpy_hold **result)
{
	if (err) {
		free(hold);
		return err;
	}
	for (size_t i = 0; i < count; i++) {
		vmpy_keep(parents[i]);
		hold->parents[hold->parent_count++] = parents[i];
		hold->pager = parents[i]->pager;
	}
	*result = hold;
	return 0;
}

void vmpy_keep(struct vmpy_hold *hold)
{
	__atomic_fetch_add(&hold->references, 1, __ATOMIC_RELAXED);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as lease, block, arena, pager */
int vmpy_drop(struct vmpy_hold *hold)
{
	struct vm_error error;

	if (__atomic_sub_fetch(&hold->references, 1, __ATOMIC_ACQ_REL) ||
	    hold->pager->pid != getpid())
		return 0;
	error.code = hold->end(hold);
	if (error.code)
		vm_error_save(&error, error.code);
	for (uint32_t i = 0; i < hold->parent_count; i++)
		vmpy_drop(hold->parents[i]);
	free(hold);
	return error.code ? vm_error_raise(&error) : 0;
}

int vmpy_wait(const struct vmpy_pager *pager, CUstream stream)
{
	int err = vm_gpu_enter(&pager->gpu);

	if (err)
		return err;
	err = VM_CU(pager->gpu.cu, StreamSynchronize, stream);
	vm_gpu_leave(&pager->gpu);
	return err;
}

static int end_pager(struct vmpy_hold *hold)
{
	vmem_close(hold->pager->vm);
	vm_gpu_close(&hold->pager->gpu);
	free(hold->pager);
	return 0;
}

static int open_pager(const struct vmem_config *config, struct vmpy_pager *pager)
{
	int err = vm_gpu_open(config->device, &pager->gpu);

	if (err)
		return err;
	pager->pid = getpid();
	pager->windows = dlsym(pager->gpu.cu->library, "vmemsim_windows");
	if (pager->windows)
		pager->windows->enable();
	err = vmpy_carry(vmem_open(config, &pager->vm));
	if (err)
		vm_gpu_close(&pager->gpu);
	return err;
}

int vmpy_open(const struct vmem_config *config, struct vmpy_hold **result)
{
	struct vmpy_pager *pager = calloc(1, sizeof(*pager));
	struct vmpy_hold *hold = vmpy_hold_new(0);
	int err = pager && hold ? open_pager(config, pager) : vmpy_no_memory();

	if (err) {
		free(pager);
		free(hold);
		return err;
	}
	hold->handle = pager->vm;
	hold->pager = pager;
	hold->end = end_pager;
	*result = hold;
	return 0;
}

static int end_region(struct vmpy_hold *hold)
{
	return vmpy_carry(vmem_unreserve(hold->pager->vm, hold->handle));
}

int vmpy_reserve(struct vmpy_hold *pager, size_t size, unsigned int flags,
		 struct vmpy_hold **result)
{
	struct vmpy_hold *hold = vmpy_hold_new(1);
	int err;

	if (!hold)
		return vmpy_no_memory();
	hold->end = end_region;
	err = vmpy_carry(vmem_reserve(pager->handle, size, flags, &hold->handle));
	return vmpy_hold_finish(hold, err, &pager, 1, result);
}

static int end_lease(struct vmpy_hold *hold)
{
	return vmpy_carry(vmem_release(hold->handle));
}

/* Takes over @lease, which has just been granted, and ends it if that fails. */
static int hold_lease(struct vmem_lease *lease, CUstream stream, struct vmpy_hold *const *parents,
		      size_t count, struct vmpy_hold **result)
{
	struct vmpy_hold *hold = vmpy_hold_new(count);

	if (!hold) {
		vmem_release(lease);
		return vmpy_no_memory();
	}
	hold->handle = lease;
	hold->stream = stream;
	hold->end = end_lease;
	return vmpy_hold_finish(hold, 0, parents, count, result);
}

int vmpy_acquire(struct vmpy_hold *const *regions, const struct vmem_span *spans, size_t count,
		 CUstream stream, struct vmpy_hold **result)
{
	struct vmem_lease *lease;
	int err = vmpy_carry(vmem_acquire(regions[0]->pager->vm, spans, count, stream, &lease));

	return err ? err : hold_lease(lease, stream, regions, count, result);
}

static int end_kv(struct vmpy_hold *hold)
{
	return vmpy_carry(vmem_kv_destroy(hold->handle));
}

int vmpy_kv_create(struct vmpy_hold *pager, const struct vmem_kv_config *config,
		   struct vmpy_hold **result)
{
	struct vmpy_hold *hold = vmpy_hold_new(1);
	struct vmem_kv *kv = NULL;
	int err;

	if (!hold)
		return vmpy_no_memory();
	err = vmpy_carry(vmem_kv_create(pager->handle, config, &kv));
	hold->handle = kv;
	hold->end = end_kv;
	return vmpy_hold_finish(hold, err, &pager, 1, result);
}

int vmpy_kv_acquire(struct vmpy_hold *kv, const struct vmem_kv_batch *batch, CUstream stream,
		    struct vmem_kv_view *view, struct vmpy_hold **result)
{
	struct vmem_lease *lease;
	int err = vmpy_carry(vmem_kv_acquire(kv->handle, batch, stream, view, &lease));

	return err ? err : hold_lease(lease, stream, &kv, 1, result);
}

int vmpy_kv_acquire_state(struct vmpy_hold *kv, const struct vmem_kv_batch *batch, CUstream stream,
			  struct vmem_kv_state *state, struct vmpy_hold **result)
{
	struct vmem_lease *lease;
	int err = vmpy_carry(vmem_kv_acquire_state(kv->handle, batch, stream, state, &lease));

	return err ? err : hold_lease(lease, stream, &kv, 1, result);
}

static int end_staged(struct vmpy_hold *hold)
{
	const struct vm_gpu *gpu = &hold->pager->gpu;
	int err = vm_gpu_enter(gpu);

	if (err)
		return err;
	err = VM_CU(gpu->cu, MemFree, (CUdeviceptr)hold->handle);
	vm_gpu_leave(gpu);
	return err;
}

static int upload(const struct vm_gpu *gpu, const void *data, size_t size, CUdeviceptr *copy)
{
	int err = vm_gpu_enter(gpu);

	if (err)
		return err;
	err = VM_CU(gpu->cu, MemAlloc, copy, size);
	if (!err) {
		err = VM_CU(gpu->cu, MemcpyHtoDAsync, *copy, data, size, NULL);
		if (err)
			gpu->cu->MemFree(*copy);
	}
	vm_gpu_leave(gpu);
	return err;
}

int vmpy_stage(struct vmpy_hold *pager, const void *data, size_t size, struct vmpy_hold **result)
{
	struct vmpy_hold *hold = vmpy_hold_new(1);
	CUdeviceptr copy = 0;
	int err;

	if (!hold)
		return vmpy_no_memory();
	err = upload(&pager->pager->gpu, data, size, &copy);
	hold->handle = (void *)copy;
	hold->size = size;
	hold->end = end_staged;
	return vmpy_hold_finish(hold, err, &pager, 1, result);
}

int vmpy_unstage(struct vmpy_hold *staged, void *data)
{
	const struct vm_gpu *gpu = &staged->pager->gpu;
	int err = vm_gpu_enter(gpu);

	if (err)
		return err;
	err = VM_CU(gpu->cu, MemcpyDtoHAsync, data, (CUdeviceptr)staged->handle, staged->size,
		    NULL);
	vm_gpu_leave(gpu);
	return err;
}
