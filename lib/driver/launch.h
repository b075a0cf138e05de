/* SPDX-License-Identifier: MIT */
/* Loads an image of embedded kernels, and launches them. The GPU's context must be current. */
#ifndef VM_DRIVER_LAUNCH_H
#define VM_DRIVER_LAUNCH_H

#include "driver/driver.h"

struct vm_shape {
	uint32_t grid[2];
	uint32_t threads;
	uint32_t shared_bytes;
};

/* @image is one of kernels/image.h. -ENOTSUP if it has no code that this GPU can run. */
int vm_module_load(const struct vm_cuda *cu, const void *image, CUmodule *module);

/* @params is the kernel's one parameter. */
int vm_launch(const struct vm_cuda *cu, CUfunction function, const struct vm_shape *shape,
	      void *params, CUstream stream);

#endif
