/* SPDX-License-Identifier: MIT */
/* What the kernels that append share. */
#ifndef KERNELS_APPEND_H
#define KERNELS_APPEND_H

#include "kernels/warp.h"

namespace append
{

DEVICE const append_item &item_of(const append_params &p, uint64_t token)
{
	uint32_t low = 0, high = p.count - 1;

	while (low < high) {
		const uint32_t middle = (low + high) / 2;

		if (p.items[middle].source_end > token)
			high = middle;
		else
			low = middle + 1;
	}
	return p.items[low];
}

/* Sets the lengths, and calls @write for each of this warp's tokens. */
template <typename F>
DEVICE void each_token(const append_params &p, F write)
{
	constexpr uint32_t WARPS = APPEND_THREADS / WARP_LANES;
	const uint64_t tokens = p.items[p.count - 1].source_end;

	static_assert(APPEND_BATCH <= APPEND_THREADS, "one block sets every length");
	if (block_index(0) == 0 && block_index(1) == 0 && thread_index() < p.count) {
		const append_item &item = p.items[thread_index()];

		store(p.layer.lengths + item.sequence * sizeof(int32_t), item.length);
	}
	for (uint64_t token = block_index(0) * WARPS + thread_index() / WARP_LANES; token < tokens;
	     token += grid_blocks(0) * WARPS)
		write(token);
}

} // namespace append

#endif
