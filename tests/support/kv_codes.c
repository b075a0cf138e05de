// SPDX-License-Identifier: MIT
/* The lossy formats, computed plainly on the CPU. */
#include "support/kv_codes.h"

#include <math.h>
#include <string.h>

#define BF16_NAN 0x7fff

/* The Hadamard transform, if the format has one. Encoding rounds each sum to a float. */
static void rotate(double *x, size_t count, bool rounds)
{
	for (size_t step = 1; step < count; step *= 2) {
		for (size_t i = 0; i < count; i++) {
			double sum, difference;

			if (i & step)
				continue;
			sum = x[i] + x[i + step];
			difference = x[i] - x[i + step];
			x[i] = rounds ? (float)sum : sum;
			x[i + step] = rounds ? (float)difference : difference;
		}
	}
}

static bool is_rotated(const struct vmem_kv_config *config, enum kv_half half)
{
	return half == KV_KEY && config->format != VMEM_KV_FP8;
}

static double e4m3_value(uint8_t code)
{
	int exponent = code >> 3 & 15, fraction = code & 7;
	double size = exponent ? ldexp(8 + fraction, exponent - 10) : ldexp(fraction, -9);

	return code & 0x80 ? -size : size;
}

static uint8_t e4m3_code(double x)
{
	int exponent = fabs(x) < 0x1p-6 ? -6 : ilogb(x);

	return (signbit(x) ? 0x80 : 0) + 8 * (exponent + 6) +
	       (int)rint(ldexp(fabs(x), 3 - exponent));
}

static uint16_t bf16_at_least(float x)
{
	uint32_t bits;

	memcpy(&bits, &x, sizeof(bits));
	return (bits >> 16) + (kv_to_double(VMEM_BF16, bits >> 16) < x);
}

void kv_encode(const struct vmem_kv_config *config, enum kv_half half, const uint16_t *values,
	       struct kv_coded *coded)
{
	static const float tops[] = {
		[VMEM_KV_FP8] = 448, [VMEM_KV_INT8] = 127, [VMEM_KV_INT4] = 8
	};
	const uint32_t count = config->head_dim;
	double x[256] = { 0 }, most = 0, scale;

	for (uint32_t i = 0; i < count; i++)
		x[i] = kv_to_double(config->dtype, values[i]) /
		       (is_rotated(config, half) ? count : 1);
	if (is_rotated(config, half))
		rotate(x, count, true);
	for (uint32_t i = 0; i < count; i++)
		most = isfinite(x[i]) ? fmax(most, fabs(x[i])) : INFINITY;
	coded->scale =
		isfinite(most) ? bf16_at_least((float)most / tops[config->format]) : BF16_NAN;
	scale = kv_to_double(VMEM_BF16, coded->scale);
	for (uint32_t i = 0; i < count; i++) {
		double steps = scale > 0 ? (float)(x[i] / scale) : 0;

		if (config->format == VMEM_KV_FP8)
			coded->codes[i] = e4m3_code(steps);
		else if (config->format == VMEM_KV_INT8)
			coded->codes[i] = (int)rint(steps);
		else
			coded->codes[i] = (int)fmax(0, fmin(floor(16 * steps) + 128, 255));
	}
}

void kv_decode(const struct vmem_kv_config *config, enum kv_half half, const struct kv_coded *coded,
	       bool fine, double *values)
{
	for (uint32_t i = 0; i < config->head_dim; i++) {
		uint8_t code = coded->codes[i];

		if (config->format == VMEM_KV_FP8)
			values[i] = e4m3_value(code);
		else if (config->format == VMEM_KV_INT8)
			values[i] = (int8_t)code;
		else
			values[i] = fine ? (code - 127.5) / 16 : (code >> 4) - 7.5;
		values[i] *= kv_to_double(VMEM_BF16, coded->scale);
	}
	if (is_rotated(config, half))
		rotate(values, config->head_dim, false);
}
