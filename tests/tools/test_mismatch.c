// SPDX-License-Identifier: MIT
/*
 * A replay must notice one bad token among thousands. The linker sends the replay's appends through
 * this file, which spoils one of them.
 */
#include "support/gpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vmem/kv.h>

#include "base/util.h"
#include "cli/command.h"
#include "support/faults.h"

#define PROMPT 8000
#define KV_HEADS 2
#define ROW_BYTES (KV_HEADS * 128 * sizeof(uint16_t))
#define TEXT(number) TEXT_OF(number)
#define TEXT_OF(number) #number

enum fault {
	NO_FAULT,
	WRONG_K,       /* one token has its neighbour's K */
	WRONG_V,       /* or its V */
	ZEROED_TOKEN,  /* as after a lost write */
	MISSING_TOKEN, /* the sequence is one short */
	STALE_BLOCK,   /* the bytes of the block before */
	NAN_TOKEN,
	FAULTS,
};

static enum fault fault;
static unsigned int appends_to_fault;
static char *trace_path;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
__typeof__(vmem_kv_append) __real_vmem_kv_append, __wrap_vmem_kv_append;

/* Gives the last token of the batch's sequence other bytes. */
static void overwrite_last(struct vmem_kv *kv, const struct vmem_kv_batch *appended,
			   CUstream stream)
{
	struct vmem_kv_view view = { .size = sizeof(view) };
	struct vmem_kv_batch batch = *appended;
	struct vmem_lease *lease;
	uint64_t offset, stride;
	CUdeviceptr k, v;
	uint32_t length;

	batch.new_tokens = &(const uint32_t){ 1 };
	assert_int_equal(vmem_kv_length(kv, batch.sequences[0], batch.layer, &length), 0);
	assert_int_equal(vmem_kv_acquire(kv, &batch, stream, &view, &lease), 0);
	stride = view.token_stride * sizeof(uint16_t);
	offset = batch.sequences[0] * view.sequence_stride * sizeof(uint16_t) +
		 (length - 1) * stride;
	k = (CUdeviceptr)view.k + offset;
	v = (CUdeviceptr)view.v + offset;
	if (fault == WRONG_K) {
		assert_cu(cu->MemcpyDtoDAsync(k, k - stride, ROW_BYTES, stream));
	} else if (fault == WRONG_V) {
		assert_cu(cu->MemcpyDtoDAsync(v, v - stride, ROW_BYTES, stream));
	} else {
		assert_cu(cu->MemsetD8Async(k, 0, ROW_BYTES, stream));
		assert_cu(cu->MemsetD8Async(v, fault == NAN_TOKEN ? 0xff : 0, ROW_BYTES, stream));
	}
	assert_int_equal(vmem_release(lease), 0);
}

int __wrap_vmem_kv_append(struct vmem_kv *kv, const struct vmem_kv_batch *batch, const void *k,
			  const void *v, CUstream stream)
{
	static const void *last_k, *last_v;
	const uint32_t fewer = batch->new_tokens[0] - 1;
	struct vmem_kv_batch changed = *batch;

	if (fault == NO_FAULT || appends_to_fault-- != 0) {
		last_k = k;
		last_v = v;
		return __real_vmem_kv_append(kv, batch, k, v, stream);
	}
	if (fault == STALE_BLOCK)
		return __real_vmem_kv_append(kv, batch, last_k, last_v, stream);
	if (fault == MISSING_TOKEN)
		changed.new_tokens = &fewer;
	assert_int_equal(__real_vmem_kv_append(kv, &changed, k, v, stream), 0);
	if (fault != MISSING_TOKEN)
		overwrite_last(kv, batch, stream);
	return 0;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void expect_every_fault_to_show(char *dtype, char *check)
{
	char *argv[] = { "replay",  "--layers=1", "--kv-heads", TEXT(KV_HEADS), "--disk-limit=0",
			 "--dtype", dtype,        "--check",    check,          trace_path };

	for (fault = NO_FAULT; fault < FAULTS; fault++) {
		appends_to_fault = 2 * fault;
		assert_int_equal(replay_main(ARRAY_SIZE(argv), argv),
				 fault == NO_FAULT ? STATUS_OK : STATUS_MISMATCH);
	}
}

static void test_fp16(void **state)
{
	expect_every_fault_to_show("fp16", "all");
}

static void test_bf16_in_a_sample(void **state)
{
	expect_every_fault_to_show("bf16", "sample");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_fp16),
		cmocka_unit_test(test_bf16_in_a_sample),
	};
	char *dir = make_test_dir();
	FILE *file = asprintf(&trace_path, "%s/trace.csv", dir) > 0 ? fopen(trace_path, "w") : NULL;
	int failed;

	if (!file)
		abort();
	fprintf(file, "ContextTokens,GeneratedTokens\n%d,1\n", PROMPT);
	fclose(file);
	failed = cmocka_run_group_tests(tests, gpu_setup, gpu_teardown);
	remove(trace_path);
	free(trace_path);
	remove_test_dir(dir);
	return failed;
}
