// SPDX-License-Identifier: MIT
/* The contexts that can run work: draining them, their ends, and access between their devices. */
#include <stdlib.h>

#include "preload/gate.h"
#include "preload/handle.h"
#include "preload/record.h"
#include "preload/work.h"

/* From cuCtxCreate(). Primary contexts are found by asking the driver. Under shim.lock. */
struct created {
	struct vm_list link;
	uint64_t serial; /* rises along the list */
	CUcontext context;
	CUdevice ordinal;
};

static struct vm_list created = { &created, &created };
static uint64_t last_serial;
static atomic_bool lost_track;

CUresult shim_device_of(CUcontext context, CUdevice *ordinal)
{
	CUresult result = SHIM_CU(CtxPushCurrent_v2, context);

	if (result)
		return result;
	result = SHIM_CU(CtxGetDevice, ordinal);
	SHIM_CU(CtxPopCurrent_v2, &context);
	return result;
}

void shim_context_created(CUcontext context)
{
	struct created *entry = calloc(1, sizeof(*entry));

	if (!entry || shim_device_of(context, &entry->ordinal)) {
		lost_track = true;
		free(entry);
		return;
	}
	shim_lock();
	entry->context = context;
	entry->serial = ++last_serial;
	vm_list_push_back(&created, &entry->link);
	shim_unlock();
}

/* Replaces *@at with the next after it; false at the end. */
static bool next_created(struct created *at)
{
	bool found = false;

	shim_lock();
	vm_list_for_each(link, &created) {
		const struct created *entry = container_of(link, struct created, link);

		found = entry->serial > at->serial;
		if (found) {
			*at = *entry;
			break;
		}
	}
	shim_unlock();
	return found;
}

static CUresult drain_context(CUcontext context)
{
	CUresult result;

	if (!shim_wait_begin())
		return CUDA_ERROR_NOT_READY;
	result = shim.cu->CtxPushCurrent(context);
	if (!result) {
		result = shim.cu->CtxSynchronize();
		shim.cu->CtxPopCurrent(&context);
	}
	shim_wait_end();
	return result == CUDA_ERROR_CONTEXT_IS_DESTROYED ? CUDA_SUCCESS : result;
}

/* It covers the green contexts that were made from it. */
static CUresult drain_primary(CUdevice ordinal)
{
	CUcontext context = NULL;
	unsigned int flags = 0;
	int active = 0;
	CUresult result = SHIM_CU(DevicePrimaryCtxGetState, ordinal, &flags, &active);

	if (result || !active)
		return result;
	result = shim.cu->DevicePrimaryCtxRetain(&context, ordinal);
	if (result)
		return result;
	result = drain_context(context);
	shim.cu->DevicePrimaryCtxRelease(ordinal);
	return result;
}

/* A fault says that its context is quiet, so it must not hide that another may not be. */
static CUresult worse(CUresult a, CUresult b)
{
	return a && (!b || !shim_is_fault(a)) ? a : b;
}

CUresult shim_drain(const struct shim_device *device)
{
	struct created at = { 0 };
	int count = 0;
	CUresult result = lost_track ? CUDA_ERROR_NOT_READY : shim.cu->DeviceGetCount(&count);

	for (int i = 0; i < count; i++)
		if (!device || device->ordinal == i)
			result = worse(result, drain_primary(i));
	while (next_created(&at))
		if (!device || device->ordinal == at.ordinal)
			result = worse(result, drain_context(at.context));
	return result;
}

static void discard_allocations(const struct shim_device *device, CUcontext context)
{
	vm_list_for_each_safe(link, &shim_allocations) {
		struct shim_allocation *allocation =
			container_of(link, struct shim_allocation, link);

		if (!allocation->handle &&
		    (context ? allocation->context == context : allocation->device == device))
			shim_discard(allocation);
	}
}

/* The shim's events and what it knows of kernels end with their context. */
static void forget_context(void)
{
	shim_reap();
	shim_record_flush();
	shim_code_unloading();
}

CUresult shim_context_ending(CUcontext context)
{
	bool drained = shim.started && context && !drain_context(context), known = false;
	CUresult result = shim_enter();

	if (result)
		return result;
	forget_context();
	shim_lock();
	vm_list_for_each_safe(link, &created) {
		if (container_of(link, struct created, link)->context == context) {
			vm_list_remove(link);
			free(container_of(link, struct created, link));
			known = true;
		}
	}
	if (known && drained)
		discard_allocations(NULL, context);
	shim_unlock();
	shim_leave();
	shim_waits_settle();
	return SHIM_PASS;
}

static bool has_other_contexts(CUdevice ordinal)
{
	struct created at = { 0 };

	while (next_created(&at))
		if (at.ordinal == ordinal)
			return true;
	return false;
}

/* The pager lives in the primary context, and so ends with it. Handles outlive both. */
CUresult shim_device_resetting(CUdevice ordinal)
{
	struct shim_device *device;
	CUresult result;

	if ((unsigned int)ordinal >= SHIM_MAX_DEVICES || !shim.devices[ordinal].vm)
		return SHIM_PASS;
	device = &shim.devices[ordinal];
	shim_drain(device);
	if (has_other_contexts(ordinal) || !shim_quiet_begin(SHIM_FOR_NEED)) {
		SHIM_SAY_ONCE(
			"GPU %d cannot be reset while other contexts or captures may be using "
			"its paged memory: end them first",
			ordinal);
		return CUDA_ERROR_NOT_PERMITTED;
	}
	forget_context();
	shim_collect_all();
	shim_lock();
	discard_allocations(device, NULL);
	shim_unlock();
	result = shim_handles_make_real(device);
	shim_lock();
	if (!result)
		shim_device_close(device);
	shim_unlock();
	shim_quiet_end();
	return result ?: SHIM_PASS;
}

/* The driver's peer access does not cover mapped memory, which paged allocations are. */
CUresult shim_enable_peer(CUcontext peer, unsigned int flags)
{
	const struct shim_device *self = shim_current_device();
	CUdevice ordinal = 0;
	CUresult result;

	if (!self || shim_device_of(peer, &ordinal) || ordinal >= SHIM_MAX_DEVICES)
		return SHIM_PASS;
	result = SHIM_CU(CtxEnablePeerAccess, peer, flags) ?: shim_enter();
	if (result)
		return result;
	shim_lock();
	result = shim_device_share(&shim.devices[ordinal], 1U << (self - shim.devices));
	shim_unlock();
	shim_leave();
	return result;
}
