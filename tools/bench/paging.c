// SPDX-License-Identifier: MIT
/* vmem bench paging: the steady rate of a cycle over twice the device limit, with no compute. */
#include <string.h>

#include "base/settings.h"
#include "base/size.h"
#include "bench/bench.h"
#include "bench/sweep.h"

static uint64_t rounds = 5;
static const char *tiers = "both";

static const struct flag flags[] = {
	FLAG_ROUNDS(&rounds),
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

static int compare(struct bench_run *run, struct sweep *sweep, const char *name)
{
	double ours[MAX_ROUNDS], limit[MAX_ROUNDS], unpinned[MAX_ROUNDS] = { 0 }, fetched = 0;
	const bool disk = sweep->disk;
	int err = 0;

	for (uint64_t round = 0; round < rounds && !err; round++) {
		struct sweep_cycle cycle = { 0 };

		err = disk ? hops_time_disk(sweep->hops, &limit[round]) :
			     hops_time_link(sweep->hops, sweep->size, &limit[round]);
		if (!err && !disk)
			err = hops_time_copies(sweep->hops, HOPS_UNPINNED, sweep->size / 2,
					       &unpinned[round]);
		if (!err)
			err = sweep_time(sweep, &cycle);
		fetched = disk ? cycle.from_disk : cycle.to_device;
		ours[round] = fetched / cycle.ns;
	}
	if (!err)
		err = sweep_check(sweep);
	if (err)
		return err;
	bench_report(run, &(struct bench_row){
				  .name = name,
				  .value = quantile(ours, rounds, 0.5),
				  .unit = "GB/s",
				  .baseline = disk ? NULL : "an unpinned copy",
				  .baseline_value = quantile(unpinned, rounds, 0.5),
				  .limit = disk ? "raw reads" : "a pinned copy",
				  .limit_value = quantile(limit, rounds, 0.5),
			  });
	bench_note(run, "%s: %s in leases of %s; limits %s and %s; %s fetched per cycle.", name,
		   VM_SIZE(sweep->size), VM_SIZE(sweep->lease_size),
		   VM_SIZE(sweep->stats.limit_bytes.device), VM_SIZE(sweep->stats.limit_bytes.host),
		   VM_SIZE((uint64_t)fetched));
	return 0;
}

static int run_scenario(struct bench_run *run, struct hops *hops, uint64_t limit,
			const struct scenario *scenario)
{
	struct sweep sweep = { .hops = hops,
			       .device_limit = limit,
			       .percent = 200,
			       .flags = scenario->flags,
			       .disk = scenario->disk };
	int err = sweep_open(&sweep);

	if (!err && sweep.disk)
		err = hops_open_file(hops, sweep.stats.spill_dir, sweep.size / 2);
	if (!err)
		err = compare(run, &sweep, scenario->name);
	hops_close_file(hops);
	sweep_close(&sweep);
	return err;
}

static int measure(struct bench_run *run)
{
	struct hops hops;
	uint64_t limit = 0;
	int err = hops_open(&hops, run->gpu.cu);

	if (!err)
		err = sweep_choose_limit(run->gpu.cu, &limit);
	for (size_t i = 0; i < ARRAY_SIZE(scenarios) && !err; i++)
		if (strcmp(tiers, scenarios[i].disk ? "ram" : "disk") != 0)
			err = run_scenario(run, &hops, limit, &scenarios[i]);
	if (!err && !run->gpu.cu->simulated)
		bench_note(run, "Targets from RAM: a ratio of 0.95 for bulk, and 0.90 for KV.");
	bench_note_stripes(run, vm_setting_text(VM_SET_SPILL_DIR));
	hops_close(&hops);
	return err;
}

BENCH(paging, .summary = "the steady rate of paging, beside a pinned copy's or the disk's",
      .about =
	      "Leases a region of twice the device limit in a cycle, with no compute and no hints,\n"
	      "and takes turns with plain copies. KV pages are 2 MiB and aliased.\n" SWEEP_LIMIT_HELP,
      .examples = "  vmem bench paging\n"
		  "  vmem bench paging --from disk --spill-dir /mnt/ssd --device-limit 8G\n",
      .flags = flags, .needs_gpu = true, .measure = measure);
