/* SPDX-License-Identifier: MIT */
/* Inputs for the benchmarks of the KV kernels. */
#ifndef TOOLS_BENCH_NOISE_H
#define TOOLS_BENCH_NOISE_H

#include "driver/driver.h"

/* Queues random bf16 of either sign, between 1/2 and 2: a GPU runs faster on zeros. */
int noise_fill(const struct vm_cuda *cu, CUdeviceptr to, uint64_t bytes, CUstream stream);

#endif
