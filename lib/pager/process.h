/* SPDX-License-Identifier: MIT */
/* What concerns all the pagers of a process: one per GPU, forks, and the statistics at exit. */
#ifndef VM_PAGER_PROCESS_H
#define VM_PAGER_PROCESS_H

#include "pager/pager.h"

/* Neither is called with the pager's lock. -EBUSY if its GPU has a pager. */
int vm_process_join(struct vmem *vm);
void vm_process_leave(struct vmem *vm);

/* Without any pager's lock: calls @visit on each, with its lock. */
void vm_process_visit(void (*visit)(struct vmem *vm));

/* Whether the pager belongs to the parent of this process, whose threads are not here. */
bool vm_process_inherited(const struct vmem *vm);

/* In stats.c. With the pager's lock. */
void vm_stats_read(const struct vmem *vm, struct vmem_stats *stats);

#endif
