// SPDX-License-Identifier: MIT
/* Reads memory as fast as it can be read: the ceiling that attention is measured against. */
#include "kernels/warp.h"

KERNEL(vmem_read, READ_THREADS, read_params)
{
	constexpr uint32_t DEPTH = 8, BLOCK_CHUNKS = DEPTH * READ_THREADS;
	uint32_t digest = 0;

	for (uint64_t start = uint64_t{ block_index(0) } * BLOCK_CHUNKS + thread_index();
	     start < p.chunks; start += uint64_t{ grid_blocks(0) } * BLOCK_CHUNKS) {
		chunk data[DEPTH] = {};

		UNROLL
		for (uint32_t i = 0; i < DEPTH; i++) {
			const uint64_t at = start + i * READ_THREADS;

			if (at < p.chunks)
				data[i] = load<chunk>(p.data + at * CHUNK_BYTES);
		}
		UNROLL
		for (const chunk &each : data)
			digest ^= each.at[0] ^ each.at[1] ^ each.at[2] ^ each.at[3];
	}
	UNROLL
	for (uint32_t mask = 1; mask < WARP_LANES; mask *= 2)
		digest ^= shuffle(digest, lane_index() ^ mask);
	if (lane_index() == 0)
		atomic_xor(p.digest, digest);
}
