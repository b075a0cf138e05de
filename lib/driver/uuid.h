/* SPDX-License-Identifier: MIT */
/* A GPU's UUID, as nvidia-smi and the module's pools spell it. */
#ifndef VM_DRIVER_UUID_H
#define VM_DRIVER_UUID_H

#include "driver/driver.h"

#define VM_UUID_TEXT sizeof("GPU-00000000-0000-0000-0000-000000000000")

int vm_device_uuid(const struct vm_cuda *cu, CUdevice device, char text[VM_UUID_TEXT]);

#endif
