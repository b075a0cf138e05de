/* SPDX-License-Identifier: MIT */
/* A reading, as tables for people. */
#ifndef TOOLS_TOP_TABLE_H
#define TOOLS_TOP_TABLE_H

#include <jansson.h>
#include <stdio.h>

int print_tables(FILE *out, const json_t *reading);

#endif
