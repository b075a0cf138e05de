// SPDX-License-Identifier: MIT
/*
 * The statistics as JSON. No JSON library is used, since libvmem is loaded into programs that
 * bring their own, and Jansson and json-c export the same names.
 */
#include "base/stats_json.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/util.h"

/* `before` is the JSON that leads up to the number. */
struct number {
	const char *before;
	size_t offset;
};

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are members' names */
#define AT(member) offsetof(struct vmem_stats, member)
#define PLAIN(member) { ", \"" #member "\": ", AT(member) }
#define TIERS(close, member)                                                  \
	{ close ", \"" #member "\": {\"device\": ", AT(member.device) },      \
	{ ", \"host\": ", AT(member.host) }, { ", \"disk\": ", AT(member.disk) }
/* NOLINTEND(bugprone-macro-parentheses) */

static const struct number numbers[] = {
	PLAIN(capacity_bytes), PLAIN(stored_bytes), PLAIN(kept_bytes),
	PLAIN(leases), PLAIN(stalls), PLAIN(stall_ns), PLAIN(map_calls),
	TIERS("", limit_bytes), TIERS("}", used_bytes), TIERS("}", peak_bytes),
	{ "}, \"moved_bytes\": {\"to_device\": ", AT(moved_bytes.to_device) },
	{ ", \"to_host\": ", AT(moved_bytes.to_host) },
	{ ", \"to_disk\": ", AT(moved_bytes.to_disk) },
	{ ", \"from_disk\": ", AT(moved_bytes.from_disk) },
};
/* clang-format on */

static uint64_t value_of(const struct vmem_stats *stats, const struct number *number)
{
	return *(const uint64_t *)((const char *)stats + number->offset);
}

void vm_stats_json(const struct vmem_stats *stats, char text[VM_STATS_JSON_MAX])
{
	int used = snprintf(text, VM_STATS_JSON_MAX,
			    "{\"backend\": \"%s\", \"io_engine\": \"%s\", \"io_mode\": \"%s\", "
			    "\"spill_file\": \"%s\", \"host_memory\": \"%s\", \"module\": \"%s\"",
			    stats->backend, stats->io_engine, stats->io_mode, stats->spill_file,
			    stats->host_memory, stats->module);

	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		used += snprintf(text + used, VM_STATS_JSON_MAX - used, "%s%" PRIu64,
				 numbers[i].before, value_of(stats, &numbers[i]));
	snprintf(text + used, VM_STATS_JSON_MAX - used, "}}");
}

void vm_stats_add(struct vmem_stats *sum, const struct vmem_stats *stats)
{
	struct vmem_stats before = *sum;

	*sum = *stats;
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		*(uint64_t *)((char *)sum + numbers[i].offset) += value_of(&before, &numbers[i]);
}
