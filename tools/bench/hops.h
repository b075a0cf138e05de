/* SPDX-License-Identifier: MIT */
/* The rates of the link and of the disk with no pager in the way, in GB/s. */
#ifndef TOOLS_BENCH_HOPS_H
#define TOOLS_BENCH_HOPS_H

#include "bench/disk_baseline.h"
#include "driver/driver.h"

struct hops {
	const struct vm_cuda *cu;
	CUstream stream;
	void *pinned;
	CUdeviceptr target;
	struct vm_spill *file;
	struct disk_pass pass;
};

/* Call hops_close() whatever the result. */
int hops_open(struct hops *hops, const struct vm_cuda *cu);
void hops_close(struct hops *hops);

int hops_time_link(struct hops *hops, uint64_t bytes, double *rate);

/* A second file beside the pager's, which hops_time_disk() reads whole. */
int hops_open_file(struct hops *hops, const char *dir, uint64_t bytes);
void hops_close_file(struct hops *hops);
int hops_time_disk(struct hops *hops, double *rate);

#endif
