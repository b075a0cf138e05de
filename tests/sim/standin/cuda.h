/* SPDX-License-Identifier: MIT */
/* Stands in for the toolkit's <cuda.h>: declares the simulator's calls under their usual names. */
#ifndef TESTS_SIM_STANDIN_CUDA_H
#define TESTS_SIM_STANDIN_CUDA_H

#include "sim/abi.h"
#include "sim/entries.h"

#define STANDIN_DECLARE(name, suffix, since, variant, needs, types) \
	CUresult cu##name SIM_PARAMETERS types __asm__("cu" #name #suffix);
SIM_ENTRIES(STANDIN_DECLARE, SIM_SKIP)

#define cuGraphInstantiate cuGraphInstantiateWithFlags

#endif
