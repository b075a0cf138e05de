// SPDX-License-Identifier: MIT
/* Inputs for the benchmarks of the KV kernels. */
#include "bench/noise.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/util.h"

#define PERIOD MIB /* after which the values repeat */

int noise_fill(const struct vm_cuda *cu, CUdeviceptr to, uint64_t bytes, CUstream stream)
{
	uint64_t *words = malloc(PERIOD), state = 1;
	int err;

	if (!words)
		return vm_fail(ENOMEM, "out of memory for the benchmark's data");
	for (size_t i = 0; i < PERIOD / sizeof(*words); i++)
		words[i] = (vm_random(&state) & 0x80ff80ff80ff80ff) | 0x3f003f003f003f00;
	err = VM_CU(cu, MemcpyHtoDAsync, to, words, vm_min(bytes, PERIOD), stream);
	if (!err)
		err = VM_CU(cu, StreamSynchronize, stream);
	free(words);
	for (uint64_t done = PERIOD; done < bytes && !err; done *= 2)
		err = VM_CU(cu, MemcpyDtoDAsync, to + done, to, vm_min(done, bytes - done), stream);
	return err;
}
