// SPDX-License-Identifier: MIT
/*
 * A decode loop whose KV cache is twice the size of the GPU memory that it may use. Keys are zero,
 * so attention gives the mean of the values. It calls CUDA through vmem's table of entry points to
 * run on the simulator too: read cu->MemAlloc as cuMemAlloc.
 */
#include <stdio.h>
#include <string.h>
#include <vmem/kv.h>

#include "base/error.h"
#include "driver/driver.h"

enum { LAYERS = 4, KV_HEADS = 8, Q_HEADS = 32, HEAD_DIM = 128, BATCH = 4, PROMPT = 508, STEPS = 4 };

#define TENSOR_BYTES ((size_t)BATCH * PROMPT * KV_HEADS * HEAD_DIM * sizeof(uint16_t))
#define TWO_ONES 0x3f803f80 /* in bf16 */
#define TWO_129S 0x43014301

static const struct vm_cuda *cu;
static CUdeviceptr zeros, ones, large, out;

/* A model would compute K, V and Q at each layer; here they are constants. */
static int decode(struct vmem_kv *kv, CUstream stream)
{
	const uint32_t prompts[BATCH] = { PROMPT, PROMPT, PROMPT, PROMPT };
	const uint32_t one_each[BATCH] = { 1, 1, 1, 1 };
	const struct vmem_kv_query query = {
		.size = sizeof(query), .q_heads = Q_HEADS, .q = (void *)ones, .out = (void *)out
	};
	uint32_t sequences[BATCH];
	struct vmem_kv_batch batch = { .size = sizeof(batch),
				       .count = BATCH,
				       .sequences = sequences };
	int err = 0;

	for (int i = 0; i < BATCH && !err; i++)
		err = vmem_kv_add(kv, stream, &sequences[i]);

	batch.new_tokens = prompts;
	for (batch.layer = 0; batch.layer < LAYERS && !err; batch.layer++)
		err = vmem_kv_append(kv, &batch, (void *)zeros, (void *)ones, stream);

	batch.new_tokens = one_each;
	for (int step = 0; step < STEPS; step++) {
		for (batch.layer = 0; batch.layer < LAYERS && !err; batch.layer++) {
			err = vmem_kv_append(kv, &batch, (void *)zeros, (void *)large, stream);
			if (!err)
				err = vmem_kv_attend(kv, &batch, &query, stream);
		}
	}

	for (int i = 0; i < BATCH && !err; i++)
		err = vmem_kv_drop(kv, sequences[i], stream);
	return err;
}

static int run(CUstream stream)
{
	const struct vmem_config limits = { .size = sizeof(limits), .device_limit = 16 << 20 };
	const struct vmem_kv_config shape = {
		.size = sizeof(shape),
		.dtype = VMEM_BF16,
		.layers = LAYERS,
		.kv_heads = KV_HEADS,
		.head_dim = HEAD_DIM,
		.max_sequences = BATCH,
		.max_tokens = 4096,
	};
	struct vmem_kv *kv = NULL;
	struct vmem *vm = NULL;
	int failed =
		vmem_open(&limits, &vm) || vmem_kv_create(vm, &shape, &kv) || decode(kv, stream);

	if (failed)
		fprintf(stderr, "decode: %s\n", vmem_last_error());
	vmem_kv_destroy(kv);
	vmem_close(vm);
	return failed;
}

static int make_tensor(CUdeviceptr *tensor, unsigned int two_elements, CUstream stream)
{
	return VM_CU(cu, MemAlloc, tensor, TENSOR_BYTES) ||
	       VM_CU(cu, MemsetD32Async, *tensor, two_elements, TENSOR_BYTES / 4, stream);
}

int main(void)
{
	uint16_t halves[2] = { 0 }; /* a bf16 is the upper half of a float */
	struct vm_gpu gpu;
	CUstream stream;
	float mean;

	if (vm_gpu_open(0, &gpu) || vm_gpu_enter(&gpu))
		goto driver_failed;
	cu = gpu.cu;
	if (VM_CU(cu, StreamCreate, &stream, CU_STREAM_NON_BLOCKING) ||
	    make_tensor(&zeros, 0, stream) || make_tensor(&ones, TWO_ONES, stream) ||
	    make_tensor(&large, TWO_129S, stream) || make_tensor(&out, 0, stream))
		goto driver_failed;
	if (run(stream))
		return 1;
	if (VM_CU(cu, MemcpyDtoHAsync, &halves[1], out, sizeof(halves[1]), stream) ||
	    VM_CU(cu, StreamSynchronize, stream))
		goto driver_failed;
	memcpy(&mean, halves, sizeof(mean));
	printf("%d values of 1 and %d of 129 have a mean of %g\n", PROMPT, STEPS, mean);
	vm_gpu_leave(&gpu);
	vm_gpu_close(&gpu);
	return 0;

driver_failed:
	fprintf(stderr, "decode: %s\n", vm_error_text());
	return 1;
}
