// SPDX-License-Identifier: MIT
/* Compaction to a list of tokens, and heads of unequal lengths. */
#include "support/kv_shapes.h"

#define MAX_HEADS 5

static void create(struct vmem_kv_config config, uint32_t format, uint32_t flags)
{
	config.format = format;
	config.flags |= flags;
	shaped_group = 4;
	shaped_create(config, 2);
}

/* Keeps a random choice of @counts tokens, which one list takes from the shortest head. */
static int keep_some(uint32_t sequence, uint32_t layer, uint32_t lists, const uint32_t *counts)
{
	static uint32_t tokens[MAX_HEADS * 2000];
	const struct vmem_kv_selection selection = { sizeof(selection), layer, lists,
						     .counts = counts, .tokens = tokens };
	uint32_t lengths[MAX_HEADS], *next = tokens;

	assert_ok(vmem_kv_head_lengths(kv, sequence, layer, lengths));
	for (uint32_t head = 1; lists == 1 && head < kv_config.kv_heads; head++)
		lengths[0] = vm_min(lengths[0], lengths[head]);
	for (uint32_t head = 0; head < lists; head++) {
		const uint32_t *end = next + counts[head];

		for (uint32_t token = 0; token < lengths[head]; token++) {
			if (vm_random(&u1->random) % (lengths[head] - token) < (size_t)(end - next))
				*next++ = token;
		}
		assert_ptr_equal(next, end);
	}
	return shaped_compact(sequence, &selection);
}

static void heads_keep_one_list_or_their_own(void **state)
{
	const struct vmem_kv_batch *batch = BATCH(1, LIST(1, 0), LIST(9, 120));

	open_pager(6, 2, 0);
	for (uint32_t format = VMEM_KV_EXACT; format <= VMEM_KV_INT8; format++) {
		create(kv_shape(2, 2, 5, 64), format, 0);
		assert_ok(shaped_append(BATCH(0, LIST(0), LIST(30))));
		assert_ok(shaped_append(batch));
		assert_ok(keep_some(0, 1, 1, LIST(117)));
		assert_ok(shaped_attend(batch));
		assert_ok(keep_some(0, 1, 5, LIST(21, 21, 21, 21, 21)));
		assert_ok(keep_some(1, 1, 1, LIST(0)));
		assert_ok(shaped_append(BATCH(1, LIST(0), LIST(2))));
		assert_ok(shaped_attend(batch));
		assert_ok(shaped_attend(BATCH(0, LIST(0), NULL)));
		shaped_destroy();
	}
}

static void ragged_heads_grow_shrink_and_replay(void **state)
{
	const struct vmem_kv_batch *batch = BATCH(1, LIST(0, 1), LIST(3, 1));

	open_pager(6, 2, 0);
	for (uint32_t format = VMEM_KV_EXACT; format <= VMEM_KV_INT8; format += 2) {
		create(kv_shape(2, 1, 3, 64), format, VMEM_KV_RAGGED);
		assert_ok(shaped_append(BATCH(1, LIST(1), LIST(400))));
		assert_ok(keep_some(1, 1, 3, LIST(0, 333, 18)));
		assert_ok(shaped_attend(batch));
		shaped_replay(batch, 3);
		assert_ok(keep_some(1, 1, 3, LIST(2, 40, 20)));
		shaped_replay(batch, 2);
		assert_ok(shaped_truncate(1, 30));
		assert_ok(shaped_append(batch));
		assert_ok(shaped_attend(batch));
		assert_ok(keep_some(1, 1, 1, LIST(3)));
		assert_ok(shaped_attend(batch));

		/* The number's next sequence has no holes. */
		assert_ok(keep_some(1, 1, 3, LIST(0, 3, 1)));
		assert_ok(shaped_attend(batch));
		assert_ok(vmem_kv_drop(kv, 1, u1->stream));
		assert_ok(vmem_kv_add(kv, u1->stream, &(uint32_t){ 0 }));
		shaped_copy(1, 0, 1);
		shaped_replay(batch, 2);
		shaped_destroy();
	}
}

static void a_layer_larger_than_the_gpu_is_compacted(void **state)
{
	const struct vmem_kv_batch *batch = BATCH(0, LIST(0), LIST(1900));

	open_pager(4, 2, 32);
	create(kv_shape(16, 16, 2, 64), VMEM_KV_EXACT, VMEM_KV_RAGGED);
	assert_ok(shaped_append(batch));
	assert_ok(keep_some(0, 0, 2, LIST(700, 1300)));
	assert_int_equal(kv_stored(), kv_cost(1300).stored_bytes);
	assert_ok(shaped_attend(batch));
	assert_true(stats().moved_bytes.from_disk > 0);
	assert_ok(keep_some(0, 0, 1, LIST(600)));
	assert_int_equal(kv_stored(), 3 * PAGE);
	assert_ok(shaped_attend(batch));
}

static void latent_rows_are_compacted(void **state)
{
	open_pager(4, 2, 0);
	create(kv_shape(1, 1, 1, 576), VMEM_KV_EXACT, VMEM_KV_LATENT);
	assert_ok(shaped_append(BATCH(0, LIST(1), LIST(60))));
	assert_ok(keep_some(1, 0, 1, LIST(31)));
	assert_ok(shaped_attend(BATCH(0, LIST(1), NULL)));
}

static void a_failure_leaves_the_right_tokens_or_none(void **state)
{
	const struct vmem_kv_batch *batch = BATCH(0, LIST(0), LIST(40));

	skip_unless_sim();
	open_pager(4, 2, 0);
	create(kv_shape(1, 1, 2, 64), VMEM_KV_EXACT, VMEM_KV_RAGGED);
	assert_ok(shaped_append(batch));
	/* One launch for each head, then one for the length, then one for the holes. */
	(sim->fail)("cuLaunchKernel", 3, 2, CUDA_ERROR_OUT_OF_MEMORY);
	assert_ok(keep_some(0, 0, 2, LIST(20, 9)));
	assert_fails(shaped_attend(batch), ENOMEM, "cuLaunchKernel");
	assert_ok(shaped_attend(batch));
	(sim->fail)("cuLaunchKernel", 2, 1, CUDA_ERROR_OUT_OF_MEMORY);
	assert_fails(keep_some(0, 0, 2, LIST(5, 4)), ENOMEM, "is now empty");
	shaped_copy(0, 0, 0);
	assert_int_equal(kv_stored(), 0);
	assert_ok(shaped_append(batch));
	assert_ok(shaped_attend(batch));
}

static void bad_selections_change_nothing(void **state)
{
	const struct vmem_kv_batch *batch = BATCH(0, LIST(0), LIST(10));
	struct vmem_kv_selection selection = { sizeof(selection), 0, 2, 0, LIST(2, 2), NULL };
	struct vmem_lease *lease;

	open_pager(4, 2, 0);
	create(kv_shape(1, 1, 2, 64), VMEM_KV_EXACT, 0);
	assert_ok(shaped_append(batch));
	assert_fails(shaped_compact(0, &selection), EINVAL, "tokens is null");
	selection.tokens = LIST(3, 4, 5, 10);
	assert_fails(shaped_compact(0, &selection), EINVAL, "token 10: head 1");
	selection.tokens = LIST(3, 4, 5, 5);
	assert_fails(shaped_compact(0, &selection), EINVAL, "5 follows 5");
	assert_fails(shaped_compact(7, &selection), EINVAL, "not alive");
	assert_fails(keep_some(0, 0, 2, LIST(1, 2)), ENOTSUP, "VMEM_KV_RAGGED");
	selection.layer = 1;
	assert_fails(shaped_compact(0, &selection), EINVAL, "no layer 1");
	selection.lists = 3;
	assert_fails(shaped_compact(0, &selection), EINVAL, "lists is 3");
	assert_fails(vmem_kv_compact(kv, 0, NULL, u1->stream), EINVAL, "vmem_kv_selection");
	assert_fails(vmem_kv_head_lengths(kv, 0, 0, NULL), EINVAL, "null");
	assert_ok(vmem_kv_acquire(kv, batch, u1->stream, NULL, &lease));
	assert_fails(keep_some(0, 0, 1, LIST(2)), EBUSY, "leased");
	assert_ok(vmem_release(lease));
	assert_ok(shaped_attend(batch));
}

static void what_cannot_be_compacted_or_viewed_says_so(void **state)
{
	struct vmem_kv_config config = kv_shape(1, 1, 2, 64);
	struct vmem_kv_view view = { .size = sizeof(view) };
	struct vmem_lease *lease;

	open_pager(4, 2, 0);
	create(config, VMEM_KV_INT4, 0);
	assert_fails(keep_some(0, 0, 1, LIST(0)), ENOTSUP, "VMEM_KV_INT4");
	shaped_destroy();
	create(config, VMEM_KV_EXACT, VMEM_KV_RAGGED);
	assert_fails(vmem_kv_acquire(kv, BATCH(0, LIST(0), NULL), u1->stream, &view, &lease),
		     ENOTSUP, "VMEM_KV_RAGGED has no view");
	shaped_destroy();
	config.window_tokens = 5;
	create(config, VMEM_KV_EXACT, 0);
	assert_fails(keep_some(0, 0, 1, LIST(0)), ENOTSUP, "window_tokens");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		shaped_test(heads_keep_one_list_or_their_own),
		shaped_test_both_modes(ragged_heads_grow_shrink_and_replay),
		shaped_test_both_modes(a_layer_larger_than_the_gpu_is_compacted),
		shaped_test(latent_rows_are_compacted),
		shaped_test(a_failure_leaves_the_right_tokens_or_none),
		shaped_test(bad_selections_change_nothing),
		shaped_test(what_cannot_be_compacted_or_viewed_says_so),
	};

	return run_kv_tests(tests);
}
