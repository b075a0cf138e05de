/* SPDX-License-Identifier: MIT */
/* The Driver API's types and constants that the simulator needs, beyond those that vmem uses. */
#ifndef VM_SIM_ABI_H
#define VM_SIM_ABI_H

#include "driver/abi.h"

typedef struct CUgreenCtx_st *CUgreenCtx;

typedef enum {
	CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
	CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
} CUpointer_attribute;

typedef enum {
	CU_GET_PROC_ADDRESS_SUCCESS = 0,
	CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND = 1,
	CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT = 2,
} CUdriverProcAddressQueryResult;

enum {
	CU_MEMORYTYPE_HOST = 1,
	CU_MEMORYTYPE_DEVICE = 2,
	CU_GET_PROC_ADDRESS_LEGACY_STREAM = 1,
	CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM = 2,
	CU_EVENT_INTERPROCESS = 4,
};

#define CU_DEVICE_INVALID ((CUdevice)-2)

typedef struct {
	char reserved[64];
} CUipcMemHandle;

#endif
