/* SPDX-License-Identifier: MIT */
/* The statistics as JSON, with the same keys for VMEM_STATS and for --json. */
#ifndef VM_BASE_STATS_JSON_H
#define VM_BASE_STATS_JSON_H

#include <vmem/vmem.h>

#define VM_STATS_JSON_MAX 2048

/* One object of numbers and fixed words. It leaves out spill_dir, which is a user's text. */
void vm_stats_json(const struct vmem_stats *stats, char text[VM_STATS_JSON_MAX]);

/* Adds the numbers of @stats to @sum, and takes its words. */
void vm_stats_add(struct vmem_stats *sum, const struct vmem_stats *stats);

#endif
