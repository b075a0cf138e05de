/* SPDX-License-Identifier: MIT */
/* A list of spill directories, written as A:B:C. */
#ifndef VM_TIER_SPILL_DIRS_H
#define VM_TIER_SPILL_DIRS_H

#include <linux/limits.h>

#include "tier/spill.h"

struct vm_dir_list {
	unsigned int count;
	const char *paths[VM_SPILL_DIRS]; /* they point into `text` */
	char text[PATH_MAX];
};

int vm_dir_list_split(const char *text, struct vm_dir_list *list);

#endif
