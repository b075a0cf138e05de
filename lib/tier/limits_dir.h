/* SPDX-License-Identifier: MIT */
/* Where the spill file goes, and how much room there is. */
#ifndef VM_TIER_LIMITS_DIR_H
#define VM_TIER_LIMITS_DIR_H

#include <linux/limits.h>

#include "base/util.h"

struct vm_spill_dir {
	char path[PATH_MAX];
	uint64_t total; /* of its filesystem */
	uint64_t free;
	bool in_ram;
};

/* Takes @given, else the variable's directory, else one on a disk, which sets @chosen. */
int vm_spill_dir_find(const char *given, struct vm_spill_dir *dir, bool *chosen);

#endif
