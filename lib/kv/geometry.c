// SPDX-License-Identifier: MIT
/* Checks a cache's shape, and chooses how many layers share pages. */
#include "kv/geometry.h"

#include "base/error.h"
#include "base/size.h"

#define MAX_LAYERS 4096
#define MAX_KV_HEADS 1024
#define MAX_SEQUENCES (1 << 20)
#define MAX_TOKENS (1 << 30)
#define MAX_LENGTHS (1 << 24)        /* layers times sequences */
#define MAX_ADDRESS_BYTES (64 * TIB) /* half of what a process has */

/*
 * Each layer's lease costs the host some time for every page of its group. With more layers than
 * this in a page, that takes longer than a fast GPU does to read one layer's share of it.
 */
#define FAST_GROUP_LAYERS 4
#define SMALL_CACHE_BYTES (256 * VMEM_PAGE_SIZE) /* so few pages that the time is nothing */

static int check_range(const char *field, uint32_t value, uint32_t most)
{
	if (value >= 1 && value <= most)
		return 0;
	return vm_fail(EINVAL, "vmem_kv_config.%s is %u: it must be from 1 to %u", field, value,
		       most);
}

int vm_kv_check_config(const struct vmem_kv_config *config)
{
	if (config->flags & ~(uint32_t)VMEM_KV_UNMAP)
		return vm_fail(EINVAL, "vmem_kv_config.flags has unknown bits: %#x", config->flags);
	if (config->reserved)
		return vm_fail(EINVAL, "vmem_kv_config.reserved must be 0");
	if (config->dtype != VMEM_FP16 && config->dtype != VMEM_BF16)
		return vm_fail(EINVAL, "vmem_kv_config.dtype is %u: use VMEM_FP16 or VMEM_BF16",
			       config->dtype);
	if (config->head_dim != 64 && config->head_dim != 128 && config->head_dim != 256)
		return vm_fail(EINVAL, "vmem_kv_config.head_dim is %u: it must be 64, 128 or 256",
			       config->head_dim);
	if (check_range("layers", config->layers, MAX_LAYERS) ||
	    check_range("kv_heads", config->kv_heads, MAX_KV_HEADS) ||
	    check_range("max_sequences", config->max_sequences, MAX_SEQUENCES) ||
	    check_range("max_tokens", config->max_tokens, MAX_TOKENS))
		return -EINVAL;
	if (config->layers_per_group > config->layers)
		return vm_fail(EINVAL,
			       "vmem_kv_config.layers_per_group is %u, but there are %u layers",
			       config->layers_per_group, config->layers);
	if ((uint64_t)config->layers * config->max_sequences > MAX_LENGTHS)
		return vm_fail(EINVAL,
			       "%u layers times %u sequences is more than %u: lower max_sequences",
			       config->layers, config->max_sequences, MAX_LENGTHS);
	return 0;
}

static uint64_t record_bytes(const struct vmem_kv_config *config)
{
	return (uint64_t)config->kv_heads * config->head_dim * 2 * VM_KV_ELEMENT_BYTES;
}

/*
 * Each group wastes half a page per sequence, so take the fewest groups with which a longest
 * sequence still streams and leases stay cheap, and then even them out.
 */
static uint32_t default_layers_per_group(const struct vmem_kv_config *config, uint64_t room,
					 uint64_t capacity)
{
	uint64_t storable = capacity / (record_bytes(config) * config->layers);
	uint64_t longest = vm_max(vm_min(config->max_tokens, storable), 1);
	uint64_t part = vm_max(vm_round_down(room / VM_KV_PARTS, VMEM_PAGE_SIZE), VMEM_PAGE_SIZE);
	uint64_t most = vm_max(part / (longest * record_bytes(config)), 1);
	uint64_t tokens = vm_min(longest * config->max_sequences, storable);

	if (tokens * record_bytes(config) * config->layers > SMALL_CACHE_BYTES)
		most = vm_min(most, FAST_GROUP_LAYERS);
	return vm_div_up(config->layers, vm_div_up(config->layers, most));
}

int vm_kv_choose_groups(struct vmem_kv_config *config, uint64_t room, uint64_t capacity)
{
	uint64_t sequence;

	if (!config->layers_per_group)
		config->layers_per_group = default_layers_per_group(config, room, capacity);
	sequence = vm_kv_stored(config, config->max_tokens);
	if (sequence > MAX_ADDRESS_BYTES / config->max_sequences)
		return vm_fail(EINVAL,
			       "%u sequences of %s each need more than %s of address space: "
			       "lower max_sequences or max_tokens",
			       config->max_sequences, VM_SIZE(sequence),
			       VM_SIZE(MAX_ADDRESS_BYTES));
	return 0;
}

struct vm_kv_place vm_kv_place(const struct vmem_kv_config *config, uint32_t layer)
{
	struct vm_kv_place place = {
		.group = layer / config->layers_per_group,
		.first_layer = layer - layer % config->layers_per_group,
		.record_bytes = record_bytes(config),
	};

	place.layers = vm_min(config->layers_per_group, config->layers - place.first_layer);
	place.token_bytes = place.layers * place.record_bytes;
	place.record_offset = (layer - place.first_layer) * place.record_bytes;
	place.slot_bytes = vm_kv_extent(&place, config->max_tokens);
	return place;
}

struct vm_layer vm_kv_layer_at(const struct vmem_kv_config *config, const struct vm_kv_place *place,
			       CUdeviceptr region, CUdeviceptr lengths)
{
	return (struct vm_layer){
		.k = region + place->record_offset,
		.v = region + place->record_offset + place->record_bytes / 2,
		.lengths = lengths,
		.sequence_stride = place->slot_bytes,
		.token_stride = place->token_bytes,
		.kv_heads = config->kv_heads,
		.head_dim = config->head_dim,
		.dtype = config->dtype,
	};
}

uint64_t vm_kv_stored(const struct vmem_kv_config *config, uint32_t tokens)
{
	struct vm_kv_place first = vm_kv_place(config, 0);
	struct vm_kv_place last = vm_kv_place(config, config->layers - 1);

	return last.group * vm_kv_extent(&first, tokens) + vm_kv_extent(&last, tokens);
}
