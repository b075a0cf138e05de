// SPDX-License-Identifier: MIT
/* Prints the name of GPU 0, or fails and says why there is none. For `make demo` and the like. */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/settings.h"
#include "driver/driver.h"

int main(void)
{
	const struct vm_cuda *cu;
	char name[128];
	CUdevice device;

	unsetenv(vm_settings[VM_SET_SIM].variable);
	if (vm_cuda_load(&cu) || VM_CU(cu, DeviceGet, &device, 0) ||
	    VM_CU(cu, DeviceGetName, name, sizeof(name), device)) {
		fprintf(stderr, "%s\n", vm_error_text());
		return 1;
	}
	if (cu->simulated) {
		fputs("no GPU: the libcuda.so.1 on the library path is the simulator\n", stderr);
		return 1;
	}
	puts(name);
	return 0;
}
