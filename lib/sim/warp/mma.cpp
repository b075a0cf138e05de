// SPDX-License-Identifier: MIT
/* The tensor core's product, on the matrices that a warp's lanes have put together. */
#include "sim/warp/engine.h"
#include "sim/warp/halves.h"

/* Fixed arrays of the engine's own, in the simulator's hottest loop. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

namespace sim
{

using row = float __attribute__((vector_size(8 * sizeof(float))));

template <typename T>
UNCHECKED static DEVICE void multiply(mma_operands &m)
{
	alignas(row) float a[2][16][8], b[2][8][8];

	for (int i = 0; i < 16; i++) {
		for (int k = 0; k < 8; k++) {
			a[0][i][k] = widen<T>(m.a[i][k] & 0xffff);
			a[1][i][k] = widen<T>(m.a[i][k] >> 16);
		}
	}
	for (int k = 0; k < 8; k++) {
		for (int j = 0; j < 8; j++) {
			b[0][k][j] = widen<T>(m.b[k][j] & 0xffff);
			b[1][k][j] = widen<T>(m.b[k][j] >> 16);
		}
	}
	for (int i = 0; i < 16; i++) {
		row even = *reinterpret_cast<row *>(m.c[i]), odd = {};

#pragma GCC unroll 8
		for (int k = 0; k < 8; k++) {
			even += a[0][i][k] * *reinterpret_cast<row *>(b[0][k]);
			odd += a[1][i][k] * *reinterpret_cast<row *>(b[1][k]);
		}
		*reinterpret_cast<row *>(m.d[i]) = even + odd;
	}
}

#ifdef __x86_64__
template <typename T>
UNCHECKED __attribute__((target("avx2"))) static void multiply_avx2(mma_operands &m)
{
	multiply<T>(m);
}
#endif

template <typename T>
UNCHECKED static void multiply_fastest(mma_operands &m)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx2"))
		return multiply_avx2<T>(m);
#endif
	multiply<T>(m);
}

template <>
void resolve_mma<fp16>(warp *self)
{
	multiply_fastest<fp16>(self->mma);
}

template <>
void resolve_mma<bf16>(warp *self)
{
	multiply_fastest<bf16>(self->mma);
}

} // namespace sim
