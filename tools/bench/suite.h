/* SPDX-License-Identifier: MIT */
/* What the parts of the bench command share. A benchmark needs only bench.h. */
#ifndef TOOLS_BENCH_SUITE_H
#define TOOLS_BENCH_SUITE_H

#include "bench/bench.h"

extern struct bench *benches; /* by name */

const struct bench *bench_find(const char *name, size_t length);

/* @text may hold a user's path, which can be any bytes: what is not printable becomes "?". */
json_t *bench_text(const char *text);

json_t *bench_new_report(const struct bench *bench);

/* Fills @report, as the benchmark's `usual` arguments would. */
int bench_measure_as_usual(const struct bench *bench, json_t *report);

/* Prints one table of all their rows, and then their notes. */
void bench_print(json_t *const *reports, size_t count);

/* vmem bench with no name. Returns an enum status. */
int suite_main(int argc, char **argv);

#endif
