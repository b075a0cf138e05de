// SPDX-License-Identifier: MIT
/* The disk tier: ties the file, its slots and its queue together, and keeps the checksums. */
#include "tier/spill.h"

#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/error.h"
#include "base/size.h"
#include "tier/io.h"
#include "tier/spill_slots.h"

/* What vm_slot.checksum holds while the slot has no good bytes. No checksum has these values. */
enum { EMPTY_WITHOUT_BLOCKS, EMPTY_WITH_BLOCKS, FIRST_CHECKSUM };

struct vm_spill {
	struct vm_spill_file file;
	struct vm_slots slots;
	struct vm_io *io;
	uint64_t seed;
	pid_t owner;
};

/* XXH3 with the CPU's widest vectors, which only some builds of libxxhash have. */
extern XXH64_hash_t XXH3_64bits_withSeed_dispatch(const void *input, size_t len, XXH64_hash_t seed)
	__attribute__((weak));

static uint64_t hash(const void *bytes, size_t size, uint64_t seed)
{
	if (XXH3_64bits_withSeed_dispatch)
		return XXH3_64bits_withSeed_dispatch(bytes, size, seed);
	return XXH3_64bits_withSeed(bytes, size, seed);
}

/* The library picks its vectors at the first long input, with no lock. */
static void warm_up_hash(void)
{
	static const char input[4096];
	volatile uint64_t kept = hash(input, sizeof(input), 1);

	(void)kept;
}

/* It stays in RAM, so a slot's older bytes fail it. Its seed ties it to one place in one file. */
static uint64_t checksum(const struct vm_spill *spill, const struct vm_spill_request *request)
{
	uint64_t seed = vm_mix(spill->seed + request->slot->index);

	return vm_max(hash(request->buffer, vm_spill_length(request), seed), FIRST_CHECKSUM);
}

static void finish(void *owner, struct vm_spill_request *request, int result)
{
	struct vm_spill *spill = owner;
	int flushed = vm_spill_file_end(&spill->file, request);
	int err = result ? result : flushed;

	if (request->write)
		request->slot->checksum = err ? EMPTY_WITHOUT_BLOCKS : checksum(spill, request);
	else if (!err && request->slot->checksum != checksum(spill, request))
		err = -EBADMSG;
	request->done(request, err ? vm_spill_file_fail(&spill->file, request->write, err) : 0);
}

static int open_parts(struct vm_spill *spill, const struct vm_spill_config *config)
{
	struct vm_io_config io = {
		.file = &spill->file,
		.engine = config->engine,
		.depth = config->depth ? config->depth : VM_SPILL_DEPTH,
		.finish = finish,
		.owner = spill,
	};
	uint64_t limit = vm_round_down(config->limit, VM_SLOT_SIZE);
	int err = vm_slots_init(&spill->slots, limit / VM_SLOT_SIZE);

	if (err)
		return err;
	err = vm_spill_file_open(&spill->file, config->dir, limit);
	if (err)
		goto destroy_slots;
	err = vm_io_open(&io, &spill->io);
	if (err)
		goto close_file;
	return 0;

close_file:
	vm_spill_file_close(&spill->file);
destroy_slots:
	vm_slots_destroy(&spill->slots);
	return err;
}

int vm_spill_open(const struct vm_spill_config *config, struct vm_spill **spill)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct vm_spill *opened;
	int err;

	if (config->limit < VM_SLOT_SIZE || config->limit > VM_SPILL_MAX)
		return vm_fail(EINVAL, "a spill file holds from %s to %s, not %s",
			       VM_SIZE(VM_SLOT_SIZE), VM_SIZE(VM_SPILL_MAX),
			       VM_SIZE(config->limit));
	if (config->depth > VM_IO_MAX_DEPTH)
		return vm_fail(EINVAL, "a queue depth of %u is more than the most, %d",
			       config->depth, VM_IO_MAX_DEPTH);
	pthread_once(&once, warm_up_hash);
	opened = calloc(1, sizeof(*opened));
	if (!opened)
		return vm_fail(ENOMEM, "out of memory for the spill file");
	opened->owner = getpid();
	opened->seed = vm_mix(vm_now_ns());
	err = open_parts(opened, config);
	if (err) {
		free(opened);
		return err;
	}
	*spill = opened;
	return 0;
}

void vm_spill_close(struct vm_spill *spill)
{
	/* A forked child has neither the threads nor the file. */
	if (!spill || spill->owner != getpid())
		return;
	vm_io_close(spill->io);
	vm_spill_file_close(&spill->file);
	vm_slots_destroy(&spill->slots);
	free(spill);
}

struct vm_spill_mode vm_spill_mode(const struct vm_spill *spill)
{
	return (struct vm_spill_mode){
		.engine = vm_io_uses_ring(spill->io) ? "io_uring" : "threads",
		.io = spill->file.direct ? "direct" : "buffered",
		.file = spill->file.unlinked ? "unlinked" : "tmpfile",
	};
}

int vm_spill_fd(const struct vm_spill *spill)
{
	return spill->file.fd;
}

int vm_spill_take_slot(struct vm_spill *spill, struct vm_slot *slot)
{
	bool backed;

	if (!vm_slots_take(&spill->slots, &slot->index, &backed))
		return vm_fail(ENOSPC,
			       "the file in spill directory " VM_DIR
			       " is at its limit of %s: raise VMEM_DISK_LIMIT (--disk-limit)",
			       spill->file.dir, VM_SIZE(spill->file.limit));
	slot->checksum = backed ? EMPTY_WITH_BLOCKS : EMPTY_WITHOUT_BLOCKS;
	return 0;
}

void vm_spill_put_slot(struct vm_spill *spill, const struct vm_slot *slot)
{
	vm_slots_put(&spill->slots, slot->index, slot->checksum != EMPTY_WITHOUT_BLOCKS);
}

void vm_spill_submit(struct vm_spill *spill, struct vm_spill_request *request)
{
	vm_io_submit(spill->io, request);
}
