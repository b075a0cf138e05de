// SPDX-License-Identifier: MIT
/* A list of spill directories, written as A:B:C. */
#include "tier/spill_dirs.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "tier/spill_file.h"

#define LIST "the list of spill directories, " VM_DIR ", "

int vm_dir_list_split(const char *text, struct vm_dir_list *list)
{
	char *rest = list->text;

	list->count = 0;
	if (snprintf(list->text, sizeof(list->text), "%s", text) >= (int)sizeof(list->text))
		return vm_spill_dir_fail(text, ENAMETOOLONG);
	while (rest) {
		const char *path = strsep(&rest, ":");

		if (*text && !*path)
			return vm_fail(EINVAL, LIST "has an empty entry: remove a colon", text);
		if (list->count == VM_SPILL_DIRS)
			return vm_fail(EINVAL, LIST "has more than %d: name one for each disk",
				       text, VM_SPILL_DIRS);
		list->paths[list->count++] = path;
	}
	return 0;
}
