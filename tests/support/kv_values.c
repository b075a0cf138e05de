// SPDX-License-Identifier: MIT
/* Seeded contents for KV caches, and attention over them, computed plainly on the CPU. */
#include "support/kv_values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

#define EACH_ELEMENT 0x0001000100010001

/* Magnitudes lie in [1/8, 2), so that exp() of a score needs no shift. */
void kv_values(enum vmem_dtype dtype, uint64_t tag, enum kv_half half, uint16_t *values,
	       size_t count)
{
	uint64_t keep = (uint64_t)(dtype == VMEM_FP16 ? 0x8fff : 0x81ff) * EACH_ELEMENT;
	uint64_t set = (uint64_t)(dtype == VMEM_FP16 ? 0x3000 : 0x3e00) * EACH_ELEMENT;
	uint64_t state = vm_mix(tag * 2 + half);

	for (size_t i = 0; i < count; i += 4) {
		uint64_t four = tag ? (vm_random(&state) & keep) | set : 0;

		memcpy(values + i, &four, sizeof(four));
	}
}

double kv_to_double(enum vmem_dtype dtype, uint16_t bits)
{
	uint32_t wide = (uint32_t)bits << 16;
	float value;

	if (dtype == VMEM_FP16) {
		if ((bits & 0x7c00) == 0x7c00)
			return NAN;
		wide = (wide & 0x80000000) | (uint32_t)(bits & 0x7fff) << 13;
	}
	memcpy(&value, &wide, sizeof(value));
	return dtype == VMEM_FP16 ? value * 0x1p112 : value;
}

void kv_reference(const struct vmem_kv_config *config, const struct vmem_kv_query *query,
		  const uint64_t *tags, uint32_t tokens, const uint16_t *q, struct kv_bounds *out)
{
	size_t dim = config->head_dim, row = config->kv_heads * dim;
	double scale = query->scale != 0 ? query->scale : 1 / sqrt((double)dim);
	double epsilon = config->dtype == VMEM_FP16 ? 0x1p-10 : 0x1p-7;
	struct {
		double sum, squares;
	} *weights = calloc(query->q_heads, sizeof(*weights));
	uint16_t *k = calloc(2 * row, sizeof(*k)), *v = k + row;

	if (!weights || !k)
		abort();
	memset(out, 0, query->q_heads * dim * sizeof(*out));
	for (uint32_t token = 0; token < tokens; token++) {
		kv_values(config->dtype, tags[token], KV_KEY, k, row);
		kv_values(config->dtype, tags[token], KV_VALUE, v, row);
		for (size_t head = 0; head < query->q_heads; head++) {
			size_t at = head / (query->q_heads / config->kv_heads) * dim;
			double score = 0, weight;

			for (size_t i = 0; i < dim; i++)
				score += kv_to_double(config->dtype, q[head * dim + i]) *
					 kv_to_double(config->dtype, k[at + i]);
			weight = exp(score * scale);
			weights[head].sum += weight;
			weights[head].squares += weight * weight;
			for (size_t i = 0; i < dim; i++)
				out[head * dim + i].value +=
					weight * kv_to_double(config->dtype, v[at + i]);
		}
	}
	/* The output is rounded once, and each weight may be: those errors add like noise. */
	for (size_t head = 0; tokens && head < query->q_heads; head++) {
		double sum = weights[head].sum, noise = sqrt(weights[head].squares) / sum;

		for (size_t i = head * dim; i < (head + 1) * dim; i++) {
			out[i].value /= sum;
			out[i].error = epsilon * (fabs(out[i].value) + 2 * noise);
		}
	}
	free(weights);
	free(k);
}
