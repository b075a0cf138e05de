// SPDX-License-Identifier: MIT
/* A model of a cache of any format and shape, and attention over it in double precision. */
#include "support/kv_shapes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/kv_codes.h"

#define MAX_DIMS 576
#define JUNK 0xff
/* In u1's arena, after the tokens to append. */
#define QUERY_AT (20 * MIB)
#define OUT_AT (21 * MIB)
#define WORKSPACE_AT (22 * MIB)
#define WORKSPACE_BYTES (2 * MIB)

struct token {
	uint64_t tag;
	bool coarse; /* it has been far enough from the end for INT4 to lose its lower bits */
	bool absent; /* the head is shorter than its layer, and this is what it lacks */
};

struct head {
	struct token *tokens;
	uint32_t length;
};

/* A head's tokens as attention must see them: [token][K, V][dim]. */
struct seen {
	double *values;
	uint32_t count;
};

uint32_t shaped_group = 2;
static struct head *heads;
static double lost, whole; /* sums of squares */

static size_t head_count(void)
{
	return (size_t)kv_config.max_sequences * kv_config.layers * kv_config.kv_heads;
}

static void *zeroed(size_t count, size_t size)
{
	void *memory = calloc(count ? count : 1, size);

	if (!memory)
		abort();
	return memory;
}

static struct head *head_of(uint32_t sequence, uint32_t layer, uint32_t number)
{
	struct head *head =
		&heads[((size_t)sequence * kv_config.layers + layer) * kv_config.kv_heads + number];

	if (!head->tokens)
		head->tokens = zeroed(kv_config.max_tokens, sizeof(*head->tokens));
	return head;
}

static bool is_latent(void)
{
	return kv_config.flags & VMEM_KV_LATENT;
}

static size_t value_dim(void)
{
	return is_latent() ? 512 : kv_config.head_dim;
}

void shaped_create(struct vmem_kv_config config, uint32_t sequences)
{
	kv_create(config, sequences);
	heads = zeroed(head_count(), sizeof(*heads));
}

void shaped_destroy(void)
{
	for (size_t i = 0; heads && i < head_count(); i++)
		free(heads[i].tokens);
	free(heads);
	heads = NULL;
	kv_destroy();
}

int shaped_teardown(void **state)
{
	shaped_destroy();
	shaped_group = 2;
	return kv_teardown(state);
}

/* Tags count up from @tag, token by token and head by head, unless it is 0. */
static void grow(const struct vmem_kv_batch *batch, uint64_t tag)
{
	for (uint32_t i = 0; i < batch->count; i++) {
		for (uint32_t n = 0; n < batch->new_tokens[i] * kv_config.kv_heads; n++) {
			struct head *head =
				head_of(batch->sequences[i], batch->layer, n % kv_config.kv_heads);

			if (head->length >= KV_FINE_FIRST + KV_FINE_RECENT)
				head->tokens[head->length - KV_FINE_RECENT].coarse = true;
			head->tokens[head->length++] = (struct token){ .tag = tag ? tag++ : 0 };
		}
	}
}

int shaped_append(const struct vmem_kv_batch *batch)
{
	const size_t dim = kv_config.head_dim;
	uint64_t tag = vm_random(&u1->random) / 4 + 1;
	uint16_t *k = (uint16_t *)u1->host, *on_device = (uint16_t *)u1->device;
	size_t rows = 0;
	int err;

	for (uint32_t i = 0; i < batch->count; i++)
		rows += (size_t)batch->new_tokens[i] * kv_config.kv_heads;
	assert_true(4 * rows * dim <= QUERY_AT);
	assert_cu(cu->StreamSynchronize(u1->stream));
	for (size_t row = 0; row < rows; row++) {
		kv_values(kv_config.dtype, tag + row, KV_KEY, k + row * dim, dim);
		kv_values(kv_config.dtype, tag + row, KV_VALUE, k + (rows + row) * dim, dim);
	}
	assert_cu(cu->MemcpyHtoDAsync(u1->device, k, 4 * rows * dim, u1->stream));
	err = vmem_kv_append(kv, batch, on_device, is_latent() ? NULL : on_device + rows * dim,
			     u1->stream);
	if (!err)
		grow(batch, tag);
	return err;
}

int shaped_extend(const struct vmem_kv_batch *batch)
{
	int err = vmem_kv_extend(kv, batch, u1->stream);

	if (!err)
		grow(batch, 0);
	return err;
}

void shaped_copy(uint32_t parent, uint32_t tokens, uint32_t child)
{
	for (uint32_t i = 0; i < kv_config.layers * kv_config.kv_heads; i++) {
		uint32_t layer = i / kv_config.kv_heads, number = i % kv_config.kv_heads;
		struct head *from = head_of(parent, layer, number);
		struct head *to = head_of(child, layer, number);

		to->length = vm_min(from->length, tokens);
		memmove(to->tokens, from->tokens, to->length * sizeof(*to->tokens));
	}
}

int shaped_truncate(uint32_t sequence, uint32_t tokens)
{
	int err = vmem_kv_truncate(kv, sequence, tokens, u1->stream);

	if (!err)
		shaped_copy(sequence, tokens, sequence);
	return err;
}

int shaped_fork(uint32_t parent, uint32_t tokens, uint32_t *child)
{
	int err = vmem_kv_fork(kv, parent, tokens, u1->stream, child);

	if (!err)
		shaped_copy(parent, tokens, *child);
	return err;
}

int shaped_compact(uint32_t sequence, const struct vmem_kv_selection *selection)
{
	int err = vmem_kv_compact(kv, sequence, selection, u1->stream);
	const uint32_t *list = selection->tokens;
	uint32_t longest = 0;

	for (uint32_t i = 0; !err && i < selection->lists; i++)
		longest = vm_max(longest, selection->counts[i]);
	for (uint32_t number = 0; !err && number < kv_config.kv_heads; number++) {
		struct head *head = head_of(sequence, selection->layer, number);
		uint32_t count = selection->counts[selection->lists > 1 ? number : 0], present = 0;

		for (uint32_t i = 0; i < head->length; i++) {
			if (!head->tokens[i].absent)
				head->tokens[present++] = head->tokens[i];
		}
		for (uint32_t i = 0; i < longest; i++)
			head->tokens[i] = i < count ? head->tokens[list[i]] :
						      (struct token){ .absent = true };
		head->length = longest;
		if (selection->lists > 1)
			list += count;
	}
	return err;
}

/* A token at one of the edges, on either side of it, or any token. */
static uint64_t choose_tag(const struct head *head)
{
	const uint32_t edges[] = { 1,
				   KV_FINE_FIRST,
				   kv_config.first_tokens,
				   head->length - kv_config.window_tokens,
				   head->length - KV_FINE_RECENT,
				   head->length };
	uint64_t random = vm_random(&u1->random), choice = random % (ARRAY_SIZE(edges) + 3);
	uint32_t token = choice < ARRAY_SIZE(edges) ? edges[choice] - (random >> 63) : random >> 32;

	return head->length ? head->tokens[token % head->length].tag : 0;
}

struct vmem_kv_query shaped_ask(const struct vmem_kv_batch *batch)
{
	const uint32_t q_heads = shaped_group * kv_config.kv_heads, dim = kv_config.head_dim;
	const uint16_t fourfold = kv_config.dtype == VMEM_FP16 ? 2 << 10 : 2 << 7;
	const size_t bytes = 2 * (size_t)batch->count * q_heads * dim;
	uint16_t *q = (uint16_t *)(u1->host + QUERY_AT);

	assert_true(bytes <= OUT_AT - QUERY_AT);
	assert_cu(cu->StreamSynchronize(u1->stream));
	for (uint32_t i = 0; i < batch->count * q_heads; i++, q += dim) {
		const struct head *head = head_of(batch->sequences[i / q_heads], batch->layer,
						  i % q_heads / shaped_group);
		uint64_t tag = i % 2 ? choose_tag(head) : 0;

		kv_values(kv_config.dtype, tag ? tag : vm_random(&u1->random) | 1, KV_KEY, q, dim);
		for (uint32_t j = 0; tag && j < dim; j++)
			q[j] += fourfold;
	}
	assert_cu(
		cu->MemcpyHtoDAsync(u1->device + QUERY_AT, u1->host + QUERY_AT, bytes, u1->stream));
	assert_cu(cu->MemsetD8Async(u1->device + OUT_AT, JUNK, bytes, u1->stream));
	return (struct vmem_kv_query){ .size = sizeof(struct vmem_kv_query),
				       .q_heads = q_heads,
				       .scale = 1 / sqrtf((float)dim),
				       .q = (void *)(u1->device + QUERY_AT),
				       .out = (void *)(u1->device + OUT_AT) };
}

static void see_half(const struct token *token, enum kv_half half, bool as_stored, double *values)
{
	uint16_t given[MAX_DIMS];
	struct kv_coded coded;

	kv_values(kv_config.dtype, token->tag, is_latent() ? KV_KEY : half, given,
		  kv_config.head_dim);
	if (as_stored && kv_config.format) {
		kv_encode(&kv_config, half, given, &coded);
		kv_decode(&kv_config, half, &coded, !token->coarse, values);
		return;
	}
	for (uint32_t i = 0; i < kv_config.head_dim; i++)
		values[i] = kv_to_double(kv_config.dtype, given[i]);
}

static struct seen see(const struct head *head, bool as_stored)
{
	const size_t dim = kv_config.head_dim;
	struct seen seen = { zeroed(head->length, 2 * dim * sizeof(double)), 0 };

	for (uint32_t i = 0; i < head->length; i++) {
		double *values = seen.values + 2 * dim * seen.count;

		if (head->tokens[i].absent ||
		    (kv_config.window_tokens && i >= kv_config.first_tokens &&
		     head->length - i > kv_config.window_tokens))
			continue;
		see_half(&head->tokens[i], KV_KEY, as_stored, values);
		see_half(&head->tokens[i], KV_VALUE, as_stored, values + dim);
		seen.count++;
	}
	return seen;
}

/*
 * The output is rounded once. Each weight is rounded, and in a lossy format the query too, which
 * moves the scores: those errors add like noise.
 */
static void attend(const struct seen *seen, const uint16_t *q, struct kv_bounds *out)
{
	const size_t dim = kv_config.head_dim;
	const double rounding = kv_config.dtype == VMEM_FP16 ? 0x1p-11 : 0x1p-8;
	const double of_weights = kv_config.format ? 0x1p-8 : rounding;
	double *weights = zeroed(seen->count, sizeof(*weights));
	double query[MAX_DIMS], total = 0, squares = 0, drift;

	for (size_t i = 0; i < dim; i++) {
		query[i] = kv_to_double(kv_config.dtype, q[i]);
		squares += query[i] * query[i];
		out[i] = (struct kv_bounds){ 0 };
	}
	drift = kv_config.format ? 0x1p-8 * sqrt(squares / (double)dim) : 0;
	for (size_t token = 0; token < seen->count; token++) {
		for (size_t i = 0; i < dim; i++)
			weights[token] += query[i] * seen->values[2 * token * dim + i];
		total += weights[token] = exp(weights[token] / sqrt((double)dim));
	}
	for (size_t at = 0; at < seen->count * dim; at++)
		out[at % dim].value +=
			weights[at / dim] / total * seen->values[at + (at / dim + 1) * dim];
	for (size_t token = 0; token < seen->count; token++) {
		for (size_t i = 0; i < dim; i++) {
			double value = seen->values[(2 * token + 1) * dim + i];
			double error = of_weights * (fabs(value) + fabs(out[i].value)) +
				       drift * fabs(value - out[i].value);

			/* The least that fp16 can add to a weight that is nearly 0. */
			error = error * weights[token] / total + 0x1p-24;
			out[i].error += error * error;
		}
	}
	for (size_t i = 0; i < dim; i++)
		out[i].error = rounding * fabs(out[i].value) + 2.5 * sqrt(out[i].error);
	free(weights);
}

/* @first counts the query heads of the batch. */
static void check_head(const struct head *head, size_t first)
{
	struct seen stored = see(head, true), given = see(head, false);
	struct kv_bounds expected[MAX_DIMS] = { 0 }, ideal[MAX_DIMS] = { 0 };
	size_t wrong = 0;

	for (size_t row = first; row < first + shaped_group; row++) {
		const uint16_t *q = (uint16_t *)(u1->host + QUERY_AT) + row * kv_config.head_dim;
		const uint16_t *out = (uint16_t *)(u1->host + OUT_AT) + row * value_dim();

		attend(&stored, q, expected);
		if (kv_config.format)
			attend(&given, q, ideal);
		for (size_t i = 0; i < value_dim(); i++) {
			double found = kv_to_double(kv_config.dtype, out[i]);

			if (!(fabs(found - expected[i].value) <= expected[i].error) && !wrong++)
				print_error("query head %zu has %g at %zu, not %g within %g\n", row,
					    found, i, expected[i].value, expected[i].error);
			lost += (found - ideal[i].value) * (found - ideal[i].value);
			whole += ideal[i].value * ideal[i].value;
		}
	}
	free(stored.values);
	free(given.values);
	assert_int_equal(wrong, 0);
}

void shaped_check(const struct vmem_kv_batch *batch)
{
	const size_t rows = (size_t)batch->count * kv_config.kv_heads;
	uint32_t lengths[64];

	assert_true(kv_config.kv_heads <= ARRAY_SIZE(lengths));
	assert_cu(cu->MemcpyDtoHAsync(u1->host + OUT_AT, u1->device + OUT_AT,
				      2 * rows * shaped_group * value_dim(), u1->stream));
	assert_cu(cu->StreamSynchronize(u1->stream));
	lost = 0;
	whole = 0;
	for (size_t row = 0; row < rows; row++) {
		uint32_t sequence = batch->sequences[row / kv_config.kv_heads], present = 0;
		const struct head *head = head_of(sequence, batch->layer, row % kv_config.kv_heads);

		for (uint32_t i = 0; i < head->length; i++)
			present += !head->tokens[i].absent;
		assert_ok(vmem_kv_head_lengths(kv, sequence, batch->layer, lengths));
		assert_int_equal(lengths[row % kv_config.kv_heads], present);
		check_head(head, row * shaped_group);
	}
}

int shaped_attend(const struct vmem_kv_batch *batch)
{
	struct vmem_kv_query query = shaped_ask(batch);
	int err = vmem_kv_attend(kv, batch, &query, u1->stream);

	if (!err)
		shaped_check(batch);
	return err;
}

double shaped_loss(void)
{
	return sqrt(lost / whole);
}

void shaped_replay(const struct vmem_kv_batch *batch, uint32_t steps)
{
	struct vmem_kv_query query = shaped_ask(batch);
	struct vmem_kv_batch to_read = *batch;
	struct vmem_lease *lease;
	CUgraphExec executable;
	CUgraph graph;

	to_read.new_tokens = NULL;
	query.flags = VMEM_KV_ATTEND_LEASED;
	query.workspace = (void *)(u1->device + WORKSPACE_AT);
	query.workspace_bytes = WORKSPACE_BYTES;
	assert_cu(cu->StreamBeginCapture(u1->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	assert_ok(vmem_kv_attend(kv, batch, &query, u1->stream));
	assert_cu(cu->StreamEndCapture(u1->stream, &graph));
	assert_cu(cu->GraphInstantiateWithFlags(&executable, graph, 0));
	while (steps--) {
		assert_ok(shaped_append(batch));
		shaped_ask(batch);
		assert_ok(vmem_kv_acquire(kv, &to_read, u1->stream, NULL, &lease));
		assert_cu(cu->GraphLaunch(executable, u1->stream));
		assert_ok(vmem_release(lease));
		shaped_check(batch);
	}
	assert_cu(cu->GraphExecDestroy(executable));
	assert_cu(cu->GraphDestroy(graph));
}
