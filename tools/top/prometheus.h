/* SPDX-License-Identifier: MIT */
/* A reading in Prometheus's text format. */
#ifndef TOOLS_TOP_PROMETHEUS_H
#define TOOLS_TOP_PROMETHEUS_H

#include <jansson.h>
#include <stdio.h>

void print_metrics(FILE *out, const json_t *reading);

#endif
