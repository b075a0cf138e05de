/* SPDX-License-Identifier: MIT */
/* What only the driver knows of a GPU's pool. */
#ifndef TOOLS_TUNE_GPU_H
#define TOOLS_TUNE_GPU_H

#include <stdint.h>

#define POOL_NAME_SIZE 64

int gpu_pool_name(int ordinal, char name[POOL_NAME_SIZE]);

/* The size of the memory that the pool divides: a GPU's, or the machine's RAM. */
int pool_whole(const char *name, uint64_t *bytes);

#endif
