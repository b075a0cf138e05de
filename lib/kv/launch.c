// SPDX-License-Identifier: MIT
/* Loads the embedded kernels, and launches those that move tokens. */
#include <stdlib.h>

#include "base/error.h"
#include "base/util.h"
#include "kernels/image.h"
#include "kv/module.h"

static int find_all(struct vm_kernels *kernels, CUdevice device)
{
	const struct vm_cuda *cu = kernels->cu;
	int err = VM_CU(cu, DeviceGetAttribute, &kernels->multiprocessors,
			CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);

	if (!err)
		err = VM_CU(cu, DeviceGetAttribute, &kernels->shared_bytes,
			    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device);
	if (!err)
		err = VM_CU(cu, ModuleGetFunction, &kernels->append, kernels->module,
			    "vmem_append");
	if (!err)
		err = VM_CU(cu, ModuleGetFunction, &kernels->read, kernels->module, "vmem_read");
	if (!err)
		err = VM_CU(cu, OccupancyMaxActiveBlocksPerMultiprocessor, &kernels->read_blocks,
			    kernels->read, READ_THREADS, 0);
	return err ? err : vm_find_attention(kernels);
}

static int load_module(const struct vm_cuda *cu, CUmodule *module)
{
	int err;

	if (!vm_kernel_image_is_real && !cu->simulated)
		return vm_fail(ENOTSUP,
			       "this libvmem was built without nvcc, so it has no GPU kernels: "
			       "install the CUDA toolkit and build it again");
	err = VM_CU(cu, ModuleLoadData, module, vm_kernel_image);
	if (err == -EIO)
		return vm_fail(
			EIO,
			"cannot load the kernels (%s): they need a GPU of compute capability "
			"7.5 or later, and a driver as new as the nvcc that built them",
			vm_error_text());
	return err;
}

int vm_kernels_load(const struct vm_gpu *gpu, struct vm_kernels **kernels)
{
	struct vm_kernels *fresh = calloc(1, sizeof(*fresh));
	int err;

	if (!fresh)
		return vm_fail(ENOMEM, "out of memory while loading the kernels");
	fresh->cu = gpu->cu;
	err = load_module(gpu->cu, &fresh->module);
	if (err) {
		free(fresh);
		return err;
	}
	err = find_all(fresh, gpu->device);
	if (err) {
		vm_kernels_unload(fresh);
		return err;
	}
	*kernels = fresh;
	return 0;
}

void vm_kernels_unload(struct vm_kernels *kernels)
{
	if (!kernels)
		return;
	kernels->cu->ModuleUnload(kernels->module);
	free(kernels);
}

int vm_launch(const struct vm_kernels *kernels, CUfunction function, const struct vm_shape *shape,
	      void *params, CUstream stream)
{
	return VM_CU(kernels->cu, LaunchKernel, function, shape->grid[0], shape->grid[1], 1,
		     shape->threads, 1, 1, shape->shared_bytes, stream, &params, NULL);
}

struct layer_params vm_layer_params(const struct vm_layer *layer)
{
	return (struct layer_params){ layer->k, layer->v, layer->lengths, layer->sequence_stride,
				      layer->token_stride };
}

int vm_launch_append(const struct vm_kernels *kernels, const struct vm_layer *layer,
		     const struct vm_append *items, uint32_t count, CUdeviceptr k, CUdeviceptr v,
		     CUstream stream)
{
	struct append_params params = { .layer = vm_layer_params(layer),
					.k = k,
					.v = v,
					.token_bytes = layer->kv_heads * layer->head_dim * 2 };
	struct vm_shape shape = { .grid = { 1, 1 }, .threads = APPEND_THREADS };
	int err = 0;

	for (; count && !err; count -= params.count, items += params.count) {
		uint64_t tokens = 0;

		params.count = vm_min(count, APPEND_BATCH);
		for (uint32_t i = 0; i < params.count; i++) {
			tokens += items[i].tokens;
			params.items[i] = (struct append_item){ tokens, items[i].sequence,
								items[i].first + items[i].tokens,
								items[i].length };
		}
		shape.grid[0] = vm_min(vm_div_up(vm_max(tokens, 1), APPEND_THREADS / WARP_LANES),
				       kernels->multiprocessors * VM_BUSY_WARPS);
		err = vm_launch(kernels, kernels->append, &shape, &params, stream);
		if (k) {
			params.k += tokens * params.token_bytes;
			params.v += tokens * params.token_bytes;
		}
	}
	return err;
}

int vm_launch_read(const struct vm_kernels *kernels, CUdeviceptr data, uint64_t bytes,
		   CUdeviceptr digest, CUstream stream)
{
	struct read_params params = { data, bytes / CHUNK_BYTES, digest };
	const struct vm_shape shape = { { kernels->multiprocessors * kernels->read_blocks, 1 },
					READ_THREADS,
					0 };

	return vm_launch(kernels, kernels->read, &shape, &params, stream);
}
