/* SPDX-License-Identifier: MIT */
/* The median and other quantiles of timings. */
#ifndef TOOLS_COMMON_QUANTILE_H
#define TOOLS_COMMON_QUANTILE_H

#include <stddef.h>

/* Sorts @values, and returns the one that @fraction of them do not exceed: 0.5 is the median. */
double quantile(double *values, size_t count, double fraction);

#endif
