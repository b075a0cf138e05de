// SPDX-License-Identifier: MIT
/* Copies packed tokens into their sequences, a warp to a token, and sets the lengths. */
#include "kernels/append.h"

namespace append
{

/* Chunks of K, and of V, that a lane loads before it stores any. */
constexpr uint32_t DEPTH = 4;
constexpr uint32_t WARP_BYTES = WARP_LANES * CHUNK_BYTES;

DEVICE void copy_token(const append_params &p, uint64_t token)
{
	const append_item &item = item_of(p, token);
	const uint64_t from = token * p.source_stride;
	const uint64_t to = item.sequence * p.layer.sequence_stride +
			    (item.end - (item.source_end - token)) * p.layer.token_stride;

	for (uint32_t start = lane_index() * CHUNK_BYTES; start < p.token_bytes;
	     start += DEPTH * WARP_BYTES) {
		chunk k[DEPTH] = {}, v[DEPTH] = {};

		UNROLL
		for (uint32_t i = 0; i < DEPTH; i++) {
			const uint32_t at = start + i * WARP_BYTES;

			if (p.k && at < p.token_bytes) {
				k[i] = load<chunk>(p.k + from + at);
				v[i] = load<chunk>(p.v + from + at);
			}
		}
		UNROLL
		for (uint32_t i = 0; i < DEPTH; i++) {
			const uint32_t at = start + i * WARP_BYTES;

			if (at < p.token_bytes) {
				store(p.layer.k + to + at, k[i]);
				store(p.layer.v + to + at, v[i]);
			}
		}
	}
}

} // namespace append

KERNEL(vmem_append, APPEND_THREADS, append_params)
{
	append::each_token(p, [&](uint64_t token) { append::copy_token(p, token); });
}
