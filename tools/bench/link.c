// SPDX-License-Identifier: MIT
/* vmem bench link: whether the pager fills the link both ways at once, and with small pages. */
#include "base/size.h"
#include "bench/bench.h"
#include "bench/sweep.h"

static uint64_t rounds = 5;

static const struct flag flags[] = {
	FLAG_ROUNDS(&rounds),
	FLAG_END,
};

static const struct scenario {
	const char *name;
	unsigned int flags; /* of the region */
	bool writes;
} scenarios[] = {
	{ "both ways, bulk pages", VMEM_RESERVE_BULK, true },
	{ "both ways, 2 MiB aliased", VMEM_RESERVE_ALIAS, true },
	{ "inward, 2 MiB aliased", VMEM_RESERVE_ALIAS, false },
	{ "inward, 2 MiB remapped", 0, false },
};

static int compare(struct bench_run *run, struct sweep *sweep, const char *name)
{
	double ours[MAX_ROUNDS], naive[MAX_ROUNDS], limit[MAX_ROUNDS];
	const bool both = sweep->writes;
	int err = 0;

	for (uint64_t round = 0; round < rounds && !err; round++) {
		struct sweep_cycle cycle = { 0 };

		err = hops_time_copies(sweep->hops, both ? HOPS_BOTH_WAYS : HOPS_PINNED,
				       sweep->size, &limit[round]);
		if (!err)
			err = hops_time_copies(sweep->hops, both ? HOPS_IN_TURN : HOPS_SMALL,
					       sweep->size, &naive[round]);
		if (!err)
			err = sweep_time(sweep, &cycle);
		ours[round] = (cycle.to_device + (both ? cycle.to_host : 0)) / cycle.ns;
	}
	if (!err)
		err = sweep_check(sweep);
	if (!err)
		bench_report(run,
			     &(struct bench_row){
				     .name = name,
				     .value = quantile(ours, rounds, 0.5),
				     .unit = "GB/s",
				     .baseline = both ? "one way at a time" : "2 MiB copies",
				     .baseline_value = quantile(naive, rounds, 0.5),
				     .limit = both ? "pinned copies both ways" : "a pinned copy",
				     .limit_value = quantile(limit, rounds, 0.5),
			     });
	return err;
}

static int measure(struct bench_run *run)
{
	struct hops hops;
	uint64_t limit = 0;
	int err = hops_open(&hops, run->gpu.cu);

	if (!err)
		err = sweep_choose_limit(run->gpu.cu, &limit);
	for (size_t i = 0; i < ARRAY_SIZE(scenarios) && !err; i++) {
		struct sweep sweep = { .hops = &hops,
				       .device_limit = limit,
				       .percent = 200,
				       .flags = scenarios[i].flags,
				       .writes = scenarios[i].writes };

		err = sweep_open(&sweep);
		if (!err)
			err = compare(run, &sweep, scenarios[i].name);
		sweep_close(&sweep);
	}
	if (!err)
		bench_note(run, "Twice the device limit of %s; two-way rates are sums.",
			   VM_SIZE(limit));
	hops_close(&hops);
	return err;
}

BENCH(link, .summary = "paging both ways at once, and in 2 MiB pages, beside pinned copies",
      .about = "Leases a region of twice the device limit in a cycle. For both ways, each lease\n"
	       "changes its pages, so that one goes out for each that comes in.\n" SWEEP_LIMIT_HELP,
      .examples = "  vmem bench link --device-limit 8G\n", .flags = flags, .needs_gpu = true,
      .measure = measure);
