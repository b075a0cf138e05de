// SPDX-License-Identifier: MIT
/* Times pinned copies and raw reads: the baselines of paging and of resuming. */
#include "bench/hops.h"

#include "base/util.h"

#define COPY_BYTES (32 * MIB)

int hops_open(struct hops *hops, const struct vm_cuda *cu)
{
	uint64_t state = 1;
	int err;

	*hops = (struct hops){ .cu = cu };
	err = VM_CU(cu, StreamCreate, &hops->stream, CU_STREAM_NON_BLOCKING);
	if (!err)
		err = VM_CU(cu, MemHostAlloc, &hops->pinned, COPY_BYTES, 0);
	if (!err)
		err = VM_CU(cu, MemAlloc, &hops->target, COPY_BYTES);
	for (size_t i = 0; i < COPY_BYTES / sizeof(state) && !err; i++)
		((uint64_t *)hops->pinned)[i] = vm_random(&state);
	return err;
}

void hops_close(struct hops *hops)
{
	hops_close_file(hops);
	if (hops->target)
		hops->cu->MemFree(hops->target);
	if (hops->pinned)
		hops->cu->MemFreeHost(hops->pinned);
	if (hops->stream)
		hops->cu->StreamDestroy(hops->stream);
}

int hops_time_link(struct hops *hops, uint64_t bytes, double *rate)
{
	int err = VM_CU(hops->cu, CtxSynchronize); /* the pager's prefetches would share the link */
	uint64_t start = vm_now_ns(), done = 0;

	for (; done < bytes && !err; done += COPY_BYTES)
		err = VM_CU(hops->cu, MemcpyHtoDAsync, hops->target, hops->pinned, COPY_BYTES,
			    hops->stream);
	if (!err)
		err = VM_CU(hops->cu, StreamSynchronize, hops->stream);
	*rate = (double)done / (double)(vm_now_ns() - start);
	return err;
}

int hops_open_file(struct hops *hops, const char *dir, uint64_t bytes)
{
	struct vm_spill_config config = { .dir = dir, .limit = bytes };
	double write_rate;
	int err = vm_spill_open(&config, &hops->file);

	if (err)
		return err;
	hops->pass = (struct disk_pass){ .fd = vm_spill_fd(hops->file),
					 .slots = bytes / VM_SLOT_SIZE,
					 .depth = COPY_BYTES / VM_SLOT_SIZE,
					 .write = true,
					 .mode = vm_spill_mode(hops->file),
					 .buffers = hops->pinned };
	err = disk_measure_raw(&hops->pass, &write_rate);
	hops->pass.write = false;
	return err;
}

void hops_close_file(struct hops *hops)
{
	if (hops->file)
		vm_spill_close(hops->file);
	hops->file = NULL;
}

int hops_time_disk(struct hops *hops, double *rate)
{
	return disk_measure_raw(&hops->pass, rate);
}
