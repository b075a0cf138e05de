/* SPDX-License-Identifier: MIT */
/* The Driver API's types and constants that the simulator needs, beyond those that vmem uses. */
#ifndef VM_SIM_ABI_H
#define VM_SIM_ABI_H

#include "driver/abi_wide.h"

typedef struct CUgreenCtx_st *CUgreenCtx;
struct CUctxCreateParams_st;
struct CUexecAffinityParam_st;

enum {
	CU_GET_PROC_ADDRESS_LEGACY_STREAM = 1,
	CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM = 2,
	CU_EVENT_INTERPROCESS = 4,
};

#define CU_DEVICE_INVALID ((CUdevice)-2)

#endif
