// SPDX-License-Identifier: MIT
/* The median and other quantiles of timings. */
#include "common/quantile.h"

#include <math.h>
#include <stdlib.h>

#include "base/util.h"

static int compare_values(const void *a, const void *b)
{
	double x = *(const double *)a, y = *(const double *)b;

	return (x > y) - (x < y);
}

double quantile(double *values, size_t count, double fraction)
{
	if (!count)
		return 0;
	qsort(values, count, sizeof(*values), compare_values);
	return values[vm_max((uint64_t)ceil(fraction * (double)count), 1) - 1];
}
