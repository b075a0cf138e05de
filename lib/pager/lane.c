// SPDX-License-Identifier: MIT
/* The two copy streams: every copy, and the waits that order it against other work. */
#include "pager/mover.h"

/* Enough to hide a record's cost; little enough that a lease does not wait long for its tail. */
#define BATCH_BYTES (32 * MIB)

int vm_lane_open(struct vmem *vm, struct vm_lane *lane)
{
	CUstream stream;
	int err = VM_CU(vm->gpu.cu, StreamCreate, &stream, CU_STREAM_NON_BLOCKING);

	if (err)
		return err;
	lane->stream = stream;
	return VM_CU(vm->gpu.cu, StreamGetId, stream, &lane->id);
}

void vm_lane_close(struct vmem *vm, struct vm_lane *lane)
{
	if (!lane->stream)
		return;
	if (vm->gpu.cu->StreamSynchronize(lane->stream))
		vm->gpu.cu->CtxSynchronize();
	vm->gpu.cu->StreamDestroy(lane->stream);
	vm_fence_put(&vm->fences, lane->open);
	vm_fence_put(&vm->fences, lane->last);
	for (size_t i = 0; i < ARRAY_SIZE(lane->awaited); i++)
		vm_fence_put(&vm->fences, lane->awaited[i]);
}

void vm_lane_flush(struct vmem *vm, struct vm_lane *lane)
{
	struct vm_fence *fence = lane->open;
	bool waited;
	int err;

	if (!fence)
		return;
	pthread_mutex_unlock(&vm->lock);
	err = vm_fence_record(&vm->fences, fence, lane->stream, &waited);
	pthread_mutex_lock(&vm->lock);
	if (err)
		vm_break(vm);
	vm_fence_publish(&vm->fences, fence, waited);
	vm_fence_put(&vm->fences, lane->last);
	lane->last = fence;
	lane->open = NULL;
	lane->open_bytes = 0;
	pthread_cond_broadcast(&vm->changed);
}

int vm_lanes_settle(struct vmem *vm)
{
	int step;

	if (vm->in.open || vm->out.open) {
		vm_lane_flush(vm, &vm->out);
		vm_lane_flush(vm, &vm->in);
		return VM_MOVED;
	}
	step = vm_await(vm, vm_fence_poll(&vm->fences, vm->in.last));
	return step == VM_DONE ? vm_await(vm, vm_fence_poll(&vm->fences, vm->out.last)) : step;
}

/* Whoever shows @fence keeps it alive: the frames of a busy page do not change. */
static int wait_for(struct vmem *vm, struct vm_lane *lane, struct vm_fence *fence)
{
	int err;

	if (!fence || fence->stream == lane->id)
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(lane->awaited); i++)
		if (vm_fence_covers(lane->awaited[i], fence))
			return 0;
	if (!fence->recorded)
		vm_lane_flush(vm, lane == &vm->in ? &vm->out : &vm->in);
	if (vm_fence_poll(&vm->fences, fence) == 1)
		return 0;
	/* The copies before this wait must not seem to end only after it. */
	vm_lane_flush(vm, lane);
	pthread_mutex_unlock(&vm->lock);
	err = VM_CU(vm->gpu.cu, StreamWaitEvent, lane->stream, fence->event, 0);
	pthread_mutex_lock(&vm->lock);
	if (!err)
		vm_fence_assign(&vm->fences,
				&lane->awaited[lane->next_awaited++ % ARRAY_SIZE(lane->awaited)],
				fence);
	return err;
}

static int wait_for_uses(struct vmem *vm, struct vm_lane *lane, const struct vm_frame *frame)
{
	int err = 0;

	for (uint32_t i = 0; i < frame->uses.count && !err; i++)
		err = wait_for(vm, lane, frame->uses.fences[i]);
	return err;
}

static int open_batch(struct vmem *vm, struct vm_lane *lane)
{
	if (lane->open_bytes >= BATCH_BYTES)
		vm_lane_flush(vm, lane);
	return lane->open ? 0 : vm_fence_new(&vm->fences, lane->id, &lane->open);
}

/* Copies between two frames, or zeroes @to if @from is null. */
static int copy(struct vmem *vm, struct vm_lane *lane, struct vm_frame *to, struct vm_frame *from)
{
	const struct vm_cuda *cu = vm->gpu.cu;
	CUdeviceptr target = to->memory.address;
	uint32_t size = to->memory.size;
	int err;

	pthread_mutex_unlock(&vm->lock);
	if (!from)
		err = VM_CU(cu, MemsetD32Async, target, 0, size / 4, lane->stream);
	else if (lane == &vm->in)
		err = VM_CU(cu, MemcpyHtoDAsync, target, (void *)from->memory.address, size,
			    lane->stream);
	else
		err = VM_CU(cu, MemcpyDtoHAsync, (void *)target, from->memory.address, size,
			    lane->stream);
	pthread_mutex_lock(&vm->lock);
	if (err)
		return err;
	lane->open_bytes += size;
	if (from) {
		vm_fence_assign(&vm->fences, &from->drained, lane->open);
		*(lane == &vm->in ? &vm->moved.to_device : &vm->moved.to_host) += size;
	}
	return 0;
}

/* The new fence stands for all that the lane has waited for. */
static void note_filled(struct vmem *vm, struct vm_lane *lane, struct vm_frame *frame)
{
	vm_fence_assign(&vm->fences, &frame->filled, lane->open);
	vm_fence_assign(&vm->fences, &frame->drained, NULL);
	vm_fence_set_clear(&vm->fences, &frame->uses);
	frame->fills++;
}

int vm_lane_fill(struct vmem *vm, struct vm_page *page, bool fetch)
{
	struct vm_frame *frame = page->frame, *host = fetch ? page->host : NULL;
	struct vm_lane *lane = &vm->in;
	int err = wait_for_uses(vm, lane, frame);

	if (!err)
		err = wait_for(vm, lane, frame->drained);
	if (!err && host)
		err = wait_for(vm, lane, host->filled);
	if (!err && host)
		err = wait_for_uses(vm, lane, host);
	if (!err)
		err = open_batch(vm, lane);
	if (!err && fetch)
		err = copy(vm, lane, frame, host);
	if (err)
		return err;
	note_filled(vm, lane, frame);
	return 0;
}

int vm_lane_drain(struct vmem *vm, struct vm_page *page, struct vm_frame *host)
{
	struct vm_frame *frame = page->frame;
	struct vm_lane *lane = &vm->out;
	int err = wait_for_uses(vm, lane, frame);

	if (!err)
		err = wait_for(vm, lane, frame->filled);
	if (!err)
		err = wait_for(vm, lane, host->drained);
	if (!err)
		err = wait_for_uses(vm, lane, host);
	if (!err)
		err = open_batch(vm, lane);
	if (!err)
		err = copy(vm, lane, host, frame);
	if (err)
		return err;
	note_filled(vm, lane, host);
	return 0;
}
