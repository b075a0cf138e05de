// SPDX-License-Identifier: MIT
/* The kernel's files that vmem doctor reads itself: lists of NUMA nodes, and a link's speed. */
#include "doctor/report.h"
#include "fuzz/served.h"

#define ROOT "/root-of-the-input"
#define NODES 16

static struct report report = { .root = ROOT };

static void begin(const void *files, size_t size)
{
	report.count = 0;
	report_begin(&report, "fuzz", 0, VERDICT_WARNING);
	serve_files(ROOT, files, size);
}

static void check_findings(void)
{
	for (const struct finding *at = report.findings; at < report.findings + report.count; at++)
		CHECK(*at->text && (at->verdict == VERDICT_OK) == !*at->remedy);
}

/* Writes the list as the kernel would, with runs as ranges. */
static void check_listed(uint64_t nodes, int node)
{
	char files[128] = "Mems_allowed_list:", separator = '\t';
	size_t length = strlen(files);

	for (int first = 0, last; first < NODES; first = last + 1) {
		for (last = first; nodes >> first & 1 && nodes >> (last + 1) & 1;)
			last++;
		if (!(nodes >> first & 1))
			continue;
		length += sprintf(files + length, "%c%d", separator, first);
		if (last > first)
			length += sprintf(files + length, "-%d", last);
		separator = ',';
	}
	length += sprintf(files + length, "\nNext:\t3\n\f0-15\n");
	begin(files, length);
	check_gpu_node(&report, node);
	CHECK(report.count == 1 &&
	      (report.findings[0].verdict == VERDICT_OK) == (nodes >> node & 1));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	uint64_t nodes = take_number(&input, NODES / 8);
	int node = (int)(take_number(&input, 1) % NODES);

	check_listed(nodes ?: 1, node);
	begin(input.next, input.left);
	check_gpu_node(&report, node);
	check_findings();
	begin(input.next, input.left);
	check_link(&report, "0000:01:00.0", 4.0 * node);
	check_findings();
	return 0;
}
