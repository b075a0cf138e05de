// SPDX-License-Identifier: MIT
/* vmem bench paging: the steady rate of a cycle over twice the device limit, with no compute. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "base/size.h"
#include "bench/bench.h"
#include "bench/hops.h"

#define PAGE VMEM_PAGE_SIZE
#define WARM_UP_CYCLES 4
#define CYCLES_PER_ROUND 2
#define MAX_ROUNDS 99

static uint64_t rounds = 5;
static const char *tiers = "both";

static const struct flag flags[] = {
	FLAG_NUMBER("rounds", &rounds, 1, MAX_ROUNDS, "timings of each kind; the median counts"),
	FLAG_CHOICE("from", &tiers, "ram|disk|both", "the tier that pages come from"),
	FLAG_END,
};

static const struct scenario {
	const char *name;
	unsigned int flags; /* of the region */
	bool disk;
} scenarios[] = {
	{ "bulk region from RAM", VMEM_RESERVE_BULK, false },
	{ "KV pages from RAM", VMEM_RESERVE_ALIAS, false },
	{ "bulk region from disk", VMEM_RESERVE_BULK, true },
	{ "KV pages from disk", VMEM_RESERVE_ALIAS, true },
};

struct rig {
	const struct vm_cuda *cu;
	CUstream stream;
	uint64_t device_limit;
	struct hops hops;

	/* Of the scenario that is running. */
	const struct scenario *scenario;
	struct vmem *vm;
	struct vmem_stats stats;
	char *region;
	uint64_t size;
	uint64_t lease_size;
};

/* Queues work on one page, which is leased. */
typedef int page_work(struct rig *rig, uint64_t page);

static int fill_page(struct rig *rig, uint64_t page)
{
	return VM_CU(rig->cu, MemsetD32Async, (CUdeviceptr)rig->region + page * PAGE,
		     (uint32_t)vm_mix(page + 1), PAGE / sizeof(uint32_t), rig->stream);
}

static int check_page(struct rig *rig, uint64_t page)
{
	uint32_t *word = rig->hops.pinned;
	CUdeviceptr last = (CUdeviceptr)rig->region + (page + 1) * PAGE - sizeof(*word);
	int err = VM_CU(rig->cu, MemcpyDtoHAsync, word, last, sizeof(*word), rig->stream);

	if (!err)
		err = VM_CU(rig->cu, StreamSynchronize, rig->stream);
	if (!err && *word != (uint32_t)vm_mix(page + 1))
		err = vm_fail(EIO, "page %" PRIu64 " came back with wrong bytes", page);
	return err;
}

static int lease_at(struct rig *rig, uint64_t offset, uint32_t access, page_work *work)
{
	struct vmem_span span = { rig->region + offset, rig->lease_size, access, 0 };
	struct vmem_lease *lease;
	int err = from_library(vmem_acquire(rig->vm, &span, 1, rig->stream, &lease));

	if (err)
		return err;
	for (uint64_t at = offset; work && at < offset + span.size && !err; at += PAGE)
		err = work(rig, at / PAGE);
	if (!err)
		return from_library(vmem_release(lease));
	vmem_release(lease);
	return err;
}

/* Leases the region piece by piece, waits for the stream, and brings the statistics up to date. */
static int cycle(struct rig *rig, unsigned int cycles, uint32_t access, page_work *work)
{
	int err = 0;

	for (uint64_t done = 0; done < cycles * rig->size && !err; done += rig->lease_size)
		err = lease_at(rig, done % rig->size, access, work);
	if (!err)
		err = VM_CU(rig->cu, StreamSynchronize, rig->stream);
	return err ? err : from_library(vmem_stats(rig->vm, &rig->stats));
}

static uint64_t fetched(const struct rig *rig)
{
	return rig->scenario->disk ? rig->stats.moved_bytes.from_disk :
				     rig->stats.moved_bytes.to_device;
}

/* The untimed cycle leaves as much prefetched at the start of the timing as there is at its end. */
static int time_paging(struct rig *rig, double *rate, uint64_t *bytes)
{
	int err = cycle(rig, 1, VMEM_READ, NULL);
	uint64_t before = fetched(rig), start = vm_now_ns();

	if (!err)
		err = cycle(rig, CYCLES_PER_ROUND, VMEM_READ, NULL);
	*bytes = fetched(rig) - before;
	*rate = (double)*bytes / (double)(vm_now_ns() - start);
	return err;
}

static int compare(struct bench_run *run, struct rig *rig)
{
	double ours[MAX_ROUNDS], theirs[MAX_ROUNDS];
	uint64_t bytes = 0;
	int err = 0;

	for (uint64_t round = 0; round < rounds && !err; round++) {
		err = rig->scenario->disk ? hops_time_disk(&rig->hops, &theirs[round]) :
					    hops_time_link(&rig->hops, rig->size, &theirs[round]);
		if (!err)
			err = time_paging(rig, &ours[round], &bytes);
	}
	if (!err)
		err = cycle(rig, 1, VMEM_READ, check_page);
	if (err)
		return err;
	bench_report(run, &(struct bench_row){
				  .name = rig->scenario->name,
				  .value = bench_quantile(ours, rounds, 0.5),
				  .unit = "GB/s",
				  .baseline = rig->scenario->disk ? "raw reads" : "a pinned copy",
				  .baseline_value = bench_quantile(theirs, rounds, 0.5),
			  });
	bench_note(run, "%s: %s in leases of %s; limits %s and %s; %s fetched per cycle.",
		   rig->scenario->name, VM_SIZE(rig->size), VM_SIZE(rig->lease_size),
		   VM_SIZE(rig->stats.limit_bytes.device), VM_SIZE(rig->stats.limit_bytes.host),
		   VM_SIZE(bytes / CYCLES_PER_ROUND));
	return 0;
}

/* 0 leaves a limit to its variable. */
static uint64_t unless_set(enum vm_setting_id id, uint64_t bytes)
{
	return vm_setting_text(id) ? 0 : bytes;
}

/* Leases are whole bulk pages in every scenario, so that the rows differ in their pages alone. */
static int open_pager(struct rig *rig)
{
	bool disk = rig->scenario->disk;
	uint64_t limit = rig->device_limit;
	struct vmem_config config = {
		.size = sizeof(config),
		.flags = disk ? 0 : VMEM_OPEN_NO_DISK,
		.device_limit = limit,
		.host_limit = unless_set(VM_SET_HOST_LIMIT,
					 disk ? vm_max(limit / 4, 2 * PAGE) : 3 * limit),
		.disk_limit = unless_set(VM_SET_DISK_LIMIT, 3 * limit),
	};
	int err = from_library(vmem_open(&config, &rig->vm));

	if (!err)
		err = from_library(vmem_stats(rig->vm, &rig->stats));
	if (err)
		return err;
	if (disk && !rig->stats.limit_bytes.disk)
		return vm_fail(EINVAL,
			       "there is no disk tier: raise --disk-limit, or use --from ram");
	rig->lease_size = rig->stats.bulk_page_bytes;
	rig->size = vm_round_down(2 * limit, rig->lease_size);
	return from_library(
		vmem_reserve(rig->vm, rig->size, rig->scenario->flags, (void **)&rig->region));
}

static int run_scenario(struct bench_run *run, struct rig *rig)
{
	int err = open_pager(rig);

	if (!err)
		err = cycle(rig, 1, VMEM_OVERWRITE, fill_page);
	if (!err)
		err = cycle(rig, WARM_UP_CYCLES, VMEM_READ, NULL);
	if (!err && rig->scenario->disk)
		err = hops_open_file(&rig->hops, rig->stats.spill_dir, rig->size / 2);
	if (!err)
		err = compare(run, rig);
	hops_close_file(&rig->hops);
	vmem_close(rig->vm);
	rig->vm = NULL;
	return err;
}

static int choose_device_limit(struct rig *rig)
{
	struct vmem_config config = { .size = sizeof(config), .flags = VMEM_OPEN_NO_DISK };
	uint64_t usual = rig->cu->simulated ? 64 * MIB : 2 * GIB;
	struct vmem *vm = NULL;
	int err = from_library(vmem_open(&config, &vm));

	if (!err)
		err = from_library(vmem_stats(vm, &rig->stats));
	vmem_close(vm);
	rig->device_limit = rig->stats.limit_bytes.device;
	if (!vm_setting_text(VM_SET_DEVICE_LIMIT))
		rig->device_limit = vm_min(rig->device_limit, usual);
	return err;
}

static int measure(struct bench_run *run)
{
	struct rig rig = { .cu = run->gpu.cu, .stats.size = sizeof(rig.stats) };
	int err = hops_open(&rig.hops, rig.cu);

	rig.stream = rig.hops.stream;
	if (!err)
		err = choose_device_limit(&rig);

	for (size_t i = 0; i < ARRAY_SIZE(scenarios) && !err; i++) {
		rig.scenario = &scenarios[i];
		if (strcmp(tiers, rig.scenario->disk ? "ram" : "disk") != 0)
			err = run_scenario(run, &rig);
	}
	if (!err && !rig.cu->simulated)
		bench_note(run, "Targets from RAM: a ratio of 0.95 for bulk, and 0.90 for KV.");
	hops_close(&rig.hops);
	return err;
}

BENCH(paging, .summary = "the steady rate of paging, beside a pinned copy's or the disk's",
      .about =
	      "Leases a region of twice the device limit in a cycle, with no compute and no hints,\n"
	      "and takes turns with the baseline. KV pages are 2 MiB and aliased. The device limit\n"
	      "is 2 GiB here unless it is given (64 MiB on the simulator); the others follow it.",
      .examples = "  vmem bench paging\n"
		  "  vmem bench paging --from disk --spill-dir /mnt/ssd --device-limit 8G\n",
      .flags = flags, .needs_gpu = true, .measure = measure);
