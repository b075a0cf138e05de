/* SPDX-License-Identifier: MIT */
/* The rates of the link and of the disk with no pager in the way, in GB/s. */
#ifndef TOOLS_BENCH_HOPS_H
#define TOOLS_BENCH_HOPS_H

#include "bench/disk_baseline.h"
#include "driver/driver.h"

#define HOPS_BYTES (32 * MIB) /* of each buffer, and of a large copy */

enum hops_copies {
	HOPS_PINNED,    /* large copies to the GPU */
	HOPS_UNPINNED,  /* the same from malloc() */
	HOPS_SMALL,     /* of 2 MiB, with an event after each */
	HOPS_IN_TURN,   /* large copies in and out on one stream; the rate counts both */
	HOPS_BOTH_WAYS, /* the same on two */
};

struct hops {
	const struct vm_cuda *cu;
	CUstream stream;
	CUstream other_stream;
	CUevent event;
	void *pinned; /* random bytes, as are the next two */
	void *unpinned;
	CUdeviceptr noise;
	CUdeviceptr target; /* of copies in */
	void *landing;      /* of copies out; pinned */
	struct vm_spill *file;
	struct disk_pass pass;
};

/* Call hops_close() whatever the result. */
int hops_open(struct hops *hops, const struct vm_cuda *cu);
void hops_close(struct hops *hops);

/* Queues copies that fill device memory with random bytes, which no codec shrinks. */
int hops_copy_noise(const struct hops *hops, CUdeviceptr to, uint64_t bytes);

int hops_time_copies(struct hops *hops, enum hops_copies kind, uint64_t bytes, double *rate);

static inline int hops_time_link(struct hops *hops, uint64_t bytes, double *rate)
{
	return hops_time_copies(hops, HOPS_PINNED, bytes, rate);
}

/* A second file beside the pager's, which hops_time_disk() reads whole. */
int hops_open_file(struct hops *hops, const char *dir, uint64_t bytes);
void hops_close_file(struct hops *hops);
int hops_time_disk(struct hops *hops, double *rate);

#endif
