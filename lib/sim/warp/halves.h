/* SPDX-License-Identifier: MIT */
/* fp16 and bf16 on a CPU that has neither, rounded to nearest and even as a GPU does. */
#ifndef VM_SIM_WARP_HALVES_H
#define VM_SIM_WARP_HALVES_H

#include <stdint.h>

/* With a check at every access, kernels that are inlined whole take minutes to compile. */
#ifdef __SANITIZE_ADDRESS__
#define DEVICE inline
#else
#define DEVICE inline __attribute__((always_inline))
#endif

struct fp16;
struct bf16;

DEVICE uint32_t bits_of(float x)
{
	return __builtin_bit_cast(uint32_t, x);
}

DEVICE float float_of(uint32_t bits)
{
	return __builtin_bit_cast(float, bits);
}

namespace sim
{

constexpr uint32_t FLOAT_INFINITY = 0x7f800000, HALF_NAN = 0x7fff;
constexpr uint32_t FP16_REBIAS = (127 - 15) << 23;

template <typename T>
DEVICE float widen(uint32_t half);

template <typename T>
DEVICE uint32_t narrow(float x);

template <>
DEVICE float widen<bf16>(uint32_t half)
{
	return float_of(half << 16);
}

/* With masks for branches, so that a loop of it becomes vector code. */
template <>
DEVICE float widen<fp16>(uint32_t half)
{
	const int32_t magnitude = static_cast<int32_t>(half & 0x7fff);
	const uint32_t is_tiny = -static_cast<uint32_t>(magnitude < 0x400);
	const uint32_t is_special = -static_cast<uint32_t>(magnitude >= 0x7c00);
	const uint32_t tiny = bits_of(static_cast<float>(magnitude) * 0x1p-24f);
	const uint32_t normal = ((half & 0x7fff) << 13) + FP16_REBIAS;

	return float_of((half & 0x8000) << 16 | (tiny & is_tiny) | (normal & ~is_tiny) |
			(FLOAT_INFINITY & is_special));
}

DEVICE uint32_t shift_to_even(uint32_t bits, int shift)
{
	return (bits + (1u << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

template <>
DEVICE uint32_t narrow<bf16>(float x)
{
	return __builtin_isnan(x) ? HALF_NAN : shift_to_even(bits_of(x), 16);
}

template <>
DEVICE uint32_t narrow<fp16>(float x)
{
	const uint32_t sign = bits_of(x) >> 16 & 0x8000;
	const float magnitude = __builtin_fabsf(x);

	if (__builtin_isnan(x))
		return HALF_NAN;
	if (magnitude >= 0x1p16f)
		return sign | 0x7c00;
	/* The last place of 0.5 is the smallest fp16, so the addition does the rounding. */
	if (magnitude < 0x1p-14f)
		return sign | (bits_of(magnitude + 0.5f) - bits_of(0.5f));
	return sign | shift_to_even(bits_of(magnitude) - FP16_REBIAS, 13);
}

} // namespace sim

#endif
