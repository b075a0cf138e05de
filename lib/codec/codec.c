// SPDX-License-Identifier: MIT
/* Launches the pager's kernels, and puts together what their blocks report. */
#include "codec/codec.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <vmem/vmem.h>

#include "base/error.h"
#include "base/util.h"
#include "driver/launch.h"
#include "kernels/codec/params.h"
#include "kernels/image.h"

#define MAX_BLOCKS (VM_CODEC_MAX_BYTES / SURVEY_BLOCK_BYTES)

/* Where the blocks of one survey report. */
struct desk {
	uint64_t digests[MAX_BLOCKS * DIGEST_SUMS];
	uint8_t nonzero[MAX_BLOCKS];
};

/* Pinned RAM, which the GPU sees at the same address. */
struct reports {
	struct desk desks[VM_SURVEYS];
	uint32_t damaged;
};

/* For one word of a fingerprint. */
struct final_key {
	unsigned __int128 start;
	unsigned __int128 size;
	unsigned __int128 digests[MAX_BLOCKS * DIGEST_SUMS];
};

struct vm_codec {
	const struct vm_cuda *cu;
	CUmodule module;
	CUfunction survey;
	struct reports *reports;
	struct {
		uint32_t size;
		bool measured;
	} asked[VM_SURVEYS];
	struct survey_params params; /* kept for its keys */
	struct final_key keys[2];
};

static int draw_key(void *key, size_t size)
{
	while (size) {
		ssize_t drawn = getrandom(key, size, 0);

		if (drawn < 0 && errno != EINTR)
			return vm_fail(ENOTSUP,
				       "cannot key the pages' fingerprints: getrandom: %m");
		if (drawn > 0) {
			key = (char *)key + drawn;
			size -= drawn;
		}
	}
	return 0;
}

/* Asking for a function loads it, which a first launch would do by draining the context. */
static int find_functions(struct vm_codec *codec)
{
	return VM_CU(codec->cu, ModuleGetFunction, &codec->survey, codec->module, "vmem_survey");
}

int vm_codec_open(const struct vm_gpu *gpu, struct vm_codec **codec)
{
	struct vm_codec *fresh = calloc(1, sizeof(*fresh));
	int err;

	if (!fresh)
		return vm_fail(ENOMEM, "out of memory while loading the pager's kernels");
	fresh->cu = gpu->cu;
	err = vm_module_load(gpu->cu, vm_codec_image, &fresh->module);
	if (!err)
		err = find_functions(fresh);
	if (!err)
		err = draw_key(&fresh->params.keys, sizeof(fresh->params.keys));
	if (!err)
		err = draw_key(fresh->keys, sizeof(fresh->keys));
	/* With unified addresses, which the pager needs anyway, all such memory is mapped. */
	if (!err)
		err = VM_CU(gpu->cu, MemHostAlloc, (void **)&fresh->reports,
			    sizeof(*fresh->reports), 0);
	if (err) {
		vm_codec_close(fresh);
		return err;
	}
	fresh->reports->damaged = 0;
	*codec = fresh;
	return 0;
}

void vm_codec_close(struct vm_codec *codec)
{
	if (!codec)
		return;
	if (codec->reports)
		codec->cu->MemFreeHost(codec->reports);
	if (codec->module)
		codec->cu->ModuleUnload(codec->module);
	free(codec);
}

static int check_page(CUdeviceptr page, uint32_t size)
{
	if (!size || size > VM_CODEC_MAX_BYTES || size % VMEM_PAGE_SIZE || page % CHUNK_BYTES)
		return vm_fail(EINVAL, "%u bytes at %#llx are not a page", size, page);
	return 0;
}

int vm_survey_start(struct vm_codec *codec, unsigned int desk, CUdeviceptr page, uint32_t size,
		    bool measure, CUstream stream)
{
	const struct vm_shape shape = { { size / SURVEY_BLOCK_BYTES, 1 },
					SURVEY_THREADS,
					SURVEY_SHARED_BYTES };
	int err = check_page(page, size);

	if (err)
		return err;
	codec->asked[desk].size = size;
	codec->asked[desk].measured = measure;
	codec->params.page = page;
	codec->params.digests = (uintptr_t)codec->reports->desks[desk].digests;
	codec->params.nonzero = (uintptr_t)codec->reports->desks[desk].nonzero;
	return vm_launch(codec->cu, codec->survey, &shape, &codec->params, stream);
}

/* Multiply, add and shift: two inputs agree with probability 2^-64 (Dietzfelbinger, 1996). */
static uint64_t join_digests(const struct final_key *key, const uint64_t *digests, uint32_t size)
{
	unsigned __int128 sum = key->start + key->size * size;

	for (uint32_t i = 0; i < size / SURVEY_BLOCK_BYTES * DIGEST_SUMS; i++)
		sum += key->digests[i] * digests[i];
	return sum >> 64;
}

void vm_survey_read(const struct vm_codec *codec, unsigned int desk, struct vm_findings *findings)
{
	const struct desk *reported = &codec->reports->desks[desk];
	const uint32_t size = codec->asked[desk].size;

	*findings = (struct vm_findings){
		.zeros = !memchr(reported->nonzero, true, size / SURVEY_BLOCK_BYTES),
	};
	for (size_t i = 0; i < ARRAY_SIZE(codec->keys); i++)
		findings->fingerprint.words[i] =
			join_digests(&codec->keys[i], reported->digests, size);
}

bool vm_codec_damaged(const struct vm_codec *codec)
{
	return __atomic_load_n(&codec->reports->damaged, __ATOMIC_RELAXED);
}
