/* SPDX-License-Identifier: MIT */
/* A snapshot of the module, as tables for people. */
#ifndef TOOLS_TOP_TABLE_H
#define TOOLS_TOP_TABLE_H

#include <jansson.h>
#include <stdio.h>

int print_tables(FILE *out, const json_t *snapshot);

#endif
