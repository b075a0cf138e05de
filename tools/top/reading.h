/* SPDX-License-Identifier: MIT */
/* One reading of the machine: what the module says, if it is loaded, and what the programs say. */
#ifndef TOOLS_TOP_READING_H
#define TOOLS_TOP_READING_H

#include "top/programs.h"
#include "top/sysfs.h"

/* The object of `vmem top --json`. */
int reading_take(json_t **reading);

static inline bool reading_has_module(const json_t *reading)
{
	return !json_is_null(json_object_get(reading, "version"));
}

#endif
