// SPDX-License-Identifier: MIT
/* A GPU's UUID, as nvidia-smi and the module's pools spell it. */
#include "driver/uuid.h"

#include <stdio.h>

int vm_device_uuid(const struct vm_cuda *cu, CUdevice device, char text[VM_UUID_TEXT])
{
	CUuuid uuid;
	int err = VM_CU(cu, DeviceGetUuid, &uuid, device);

	text += sprintf(text, "GPU");
	for (int i = 0; i < (int)sizeof(uuid.bytes) && !err; i++)
		text += sprintf(text, "%s%02x", !i || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "",
				(unsigned char)uuid.bytes[i]);
	return err;
}
