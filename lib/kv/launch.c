// SPDX-License-Identifier: MIT
/* Loads the embedded kernels, and chooses the shape of each launch. */
#include "kv/launch.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"
#include "kernels/image.h"
#include "kernels/params.h"

/* With two tiles each under way, this many teams keep a multiprocessor's share of HBM busy. */
#define BUSY_WARPS 8
/* The shared memory that the driver keeps for itself in each block. */
#define BLOCK_RESERVED_BYTES 1024
#define OWNERS_BYTES (ATTEND_BATCH * sizeof(struct owners))

static const char *const type_names[] = { "fp16", "bf16" };
static const uint32_t head_dims[] = { 64, 128, 256 };

struct vm_kernels {
	const struct vm_cuda *cu;
	CUmodule module;
	CUfunction append;
	CUfunction read;
	CUfunction attend[ARRAY_SIZE(type_names)][ARRAY_SIZE(head_dims)];
	CUfunction merge[ARRAY_SIZE(type_names)];
	int multiprocessors;
	int shared_bytes; /* the most that a block may have */
	int read_blocks;  /* that a multiprocessor runs at once */
};

struct shape {
	uint32_t grid[2];
	uint32_t threads;
	uint32_t shared_bytes;
};

/* What the parts of one batch have in common. */
struct attend_plan {
	struct attend_params params;
	struct shape shape; /* with the most workers that run at once */
	CUfunction attend;
	CUfunction merge;
	uint32_t head_dim;
};

static int find_typed(struct vm_kernels *kernels, size_t type)
{
	const struct vm_cuda *cu = kernels->cu;
	char name[64];
	int err;

	snprintf(name, sizeof(name), "vmem_merge_%s", type_names[type]);
	err = VM_CU(cu, ModuleGetFunction, &kernels->merge[type], kernels->module, name);
	for (size_t dim = 0; !err && dim < ARRAY_SIZE(head_dims); dim++) {
		CUfunction *attend = &kernels->attend[type][dim];

		snprintf(name, sizeof(name), "vmem_attend_%s_%u", type_names[type], head_dims[dim]);
		err = VM_CU(cu, ModuleGetFunction, attend, kernels->module, name);
		if (!err)
			err = VM_CU(cu, FuncSetAttribute, *attend,
				    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
				    kernels->shared_bytes);
	}
	return err;
}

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
	for (size_t type = 0; !err && type < ARRAY_SIZE(type_names); type++)
		err = find_typed(kernels, type);
	return err;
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

static int launch(const struct vm_kernels *kernels, CUfunction function, const struct shape *shape,
		  void *params, CUstream stream)
{
	return VM_CU(kernels->cu, LaunchKernel, function, shape->grid[0], shape->grid[1], 1,
		     shape->threads, 1, 1, shape->shared_bytes, stream, &params, NULL);
}

static struct layer_params layer_params(const struct vm_layer *layer)
{
	return (struct layer_params){ layer->k, layer->v, layer->lengths, layer->sequence_stride,
				      layer->token_stride };
}

int vm_launch_append(const struct vm_kernels *kernels, const struct vm_layer *layer,
		     const struct vm_append *items, uint32_t count, CUdeviceptr k, CUdeviceptr v,
		     CUstream stream)
{
	struct append_params params = { .layer = layer_params(layer),
					.k = k,
					.v = v,
					.token_bytes = layer->kv_heads * layer->head_dim * 2 };
	struct shape shape = { .grid = { 1, 1 }, .threads = APPEND_THREADS };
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
				       kernels->multiprocessors * BUSY_WARPS);
		err = launch(kernels, kernels->append, &shape, &params, stream);
		if (k) {
			params.k += tokens * params.token_bytes;
			params.v += tokens * params.token_bytes;
		}
	}
	return err;
}

/* Both of a worker's slots. */
static uint64_t worker_bytes(uint64_t q_heads, uint32_t head_dim)
{
	return 2 * q_heads * (sizeof(struct softmax_sum) + head_dim * sizeof(float));
}

static uint32_t ring_bytes(uint32_t head_dim)
{
	return RING_TILES * TILE_BYTES(head_dim);
}

static uint32_t rings_that_fit(const struct vm_kernels *kernels, uint32_t head_dim)
{
	return (kernels->shared_bytes - PLAN_BYTES) / ring_bytes(head_dim);
}

uint64_t vm_kernels_workspace(const struct vm_kernels *kernels, uint32_t head_dim)
{
	return OWNERS_BYTES +
	       kernels->multiprocessors * worker_bytes(BUSY_WARPS * WARP_HEADS, head_dim);
}

/* Gives a block as many KV heads as it has room for, and counts the workers that fill the GPU. */
static void plan_blocks(const struct vm_kernels *kernels, uint32_t kv_heads,
			struct attend_plan *plan)
{
	struct attend_params *params = &plan->params;
	const uint32_t max_warps = ATTEND_MAX_WARPS(plan->head_dim);
	const uint32_t group_warps = vm_div_up(params->group, WARP_HEADS);
	uint32_t teams, resident;

	params->passes = vm_div_up(group_warps, max_warps);
	params->team_warps = vm_div_up(group_warps, params->passes);
	teams = vm_max(1, vm_min(BUSY_WARPS / params->team_warps,
				 rings_that_fit(kernels, plan->head_dim)));
	while (kv_heads % teams)
		teams--;
	plan->shape.threads = teams * params->team_warps * WARP_LANES;
	plan->shape.shared_bytes = PLAN_BYTES + teams * ring_bytes(plan->head_dim);
	resident = vm_min((kernels->shared_bytes + BLOCK_RESERVED_BYTES) /
				  (plan->shape.shared_bytes + BLOCK_RESERVED_BYTES),
			  vm_min(max_warps / (teams * params->team_warps), BUSY_WARPS / teams));
	plan->shape.grid[0] = kv_heads / teams * params->passes;
	plan->shape.grid[1] = resident * kernels->multiprocessors / plan->shape.grid[0];
}

/* How many workers share the batch, or 0 if each sequence had better have its own. */
static uint32_t count_workers(const struct attend_plan *plan, const struct vm_attend *attend)
{
	const uint64_t tiles = vm_div_up(attend->longest, TILE_TOKENS);
	const uint32_t count = plan->params.count;
	uint64_t wanted, room;

	if (tiles <= SHARE_MIN_TILES || !attend->workspace ||
	    attend->workspace_bytes < OWNERS_BYTES)
		return 0;
	wanted = vm_min(plan->shape.grid[1], vm_div_up(count * tiles, SHARE_MIN_TILES));
	room = (attend->workspace_bytes - OWNERS_BYTES) /
	       worker_bytes(attend->q_heads, plan->head_dim);
	/* With room for less than half a wave, whole sequences may keep more of the GPU busy. */
	if (2 * room < wanted && room <= count)
		return 0;
	wanted = vm_min(wanted, room);
	return wanted < 2 ? 0 : wanted;
}

static int launch_merge(const struct vm_kernels *kernels, const struct attend_plan *plan,
			uint32_t workers, CUstream stream)
{
	const struct attend_params *split = &plan->params;
	struct merge_params params = { split->partials, split->out, plan->head_dim };
	/* A few sequences have many parts each, and room for many threads to load them. */
	const uint32_t threads = workers > 16 * split->count ? MERGE_MAX_THREADS : 64;
	const struct shape shape = { { split->q_heads, split->count },
				     threads,
				     threads * MERGE_THREAD_BYTES };

	return launch(kernels, plan->merge, &shape, &params, stream);
}

static int launch_part(const struct vm_kernels *kernels, struct attend_plan *plan,
		       const struct vm_attend *attend, CUstream stream)
{
	const uint32_t workers = count_workers(plan, attend);
	struct partials *partials = &plan->params.partials;
	struct shape shape = plan->shape;
	int err;

	shape.grid[1] = workers ? workers : plan->params.count;
	partials->owners = workers ? attend->workspace : 0;
	partials->values = attend->workspace + OWNERS_BYTES;
	partials->sums =
		partials->values + 2 * sizeof(float) * workers * attend->q_heads * plan->head_dim;
	err = launch(kernels, plan->attend, &shape, &plan->params, stream);
	return err || !workers ? err : launch_merge(kernels, plan, workers, stream);
}

static int choose_kernels(const struct vm_kernels *kernels, const struct vm_layer *layer,
			  struct attend_plan *plan)
{
	const size_t type = layer->dtype == VMEM_BF16;

	for (size_t dim = 0; dim < ARRAY_SIZE(head_dims); dim++) {
		if (head_dims[dim] == layer->head_dim) {
			plan->attend = kernels->attend[type][dim];
			plan->merge = kernels->merge[type];
			return 0;
		}
	}
	return vm_fail(EINVAL, "attention takes a head size of 64, 128 or 256, not %u",
		       layer->head_dim);
}

int vm_launch_attend(const struct vm_kernels *kernels, const struct vm_layer *layer,
		     const struct vm_attend *attend, CUstream stream)
{
	const uint64_t row_bytes = (uint64_t)attend->q_heads * layer->head_dim * 2;
	struct attend_plan plan = {
		.params = { .layer = layer_params(layer),
			    .scale = attend->scale * (float)M_LOG2E,
			    .q_heads = attend->q_heads },
		.head_dim = layer->head_dim,
	};
	int err = choose_kernels(kernels, layer, &plan);

	if (err)
		return err;
	if (!layer->kv_heads || !attend->q_heads || attend->q_heads % layer->kv_heads)
		return vm_fail(EINVAL, "%u query heads are not a multiple of %u KV heads",
			       attend->q_heads, layer->kv_heads);
	plan.params.group = attend->q_heads / layer->kv_heads;
	plan_blocks(kernels, layer->kv_heads, &plan);
	for (uint64_t done = 0; done < attend->count && !err; done += plan.params.count) {
		plan.params.count = vm_min(attend->count - done, ATTEND_BATCH);
		plan.params.q = attend->q + done * row_bytes;
		plan.params.out = attend->out + done * row_bytes;
		memcpy(plan.params.sequences, attend->sequences + done,
		       plan.params.count * sizeof(uint32_t));
		err = launch_part(kernels, &plan, attend, stream);
	}
	return err;
}

int vm_launch_read(const struct vm_kernels *kernels, CUdeviceptr data, uint64_t bytes,
		   CUdeviceptr digest, CUstream stream)
{
	struct read_params params = { data, bytes / CHUNK_BYTES, digest };
	const struct shape shape = { { kernels->multiprocessors * kernels->read_blocks, 1 },
				     READ_THREADS,
				     0 };

	return launch(kernels, kernels->read, &shape, &params, stream);
}
