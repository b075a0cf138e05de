/* SPDX-License-Identifier: MIT */
/* With --wrap=open: each file that is opened under a directory holds the input's next part. */
#ifndef TESTS_FUZZ_SERVED_H
#define TESTS_FUZZ_SERVED_H

#include "fuzz/fuzz.h"

/* Parts end at form feeds. An empty one stands for a good number, so that later files are reached.
 */
void serve_files(const char *directory, const void *data, size_t size);

#endif
