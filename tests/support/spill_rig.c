// SPDX-License-Identifier: MIT
/* A spill file with a few pages to move through it, for the tests of the disk tier. */
#include "support/spill_rig.h"

#include <stdlib.h>

#define HANG_SECONDS 120
#define UNREAD 0xa5
#define STAMP_EVERY 512 /* bytes: the smallest sector */

struct rig rig;

/* Seeded noise, with the pattern stamped into every sector: far cheaper than all new bytes. */
static void fill(char *buffer, uint64_t pattern)
{
	static uint64_t noise[VM_SLOT_SIZE / sizeof(uint64_t)];
	static uint64_t state;

	if (!state) {
		for (size_t i = 0; i < ARRAY_SIZE(noise); i++)
			noise[i] = vm_random(&state);
	}
	memcpy(buffer, noise, VM_SLOT_SIZE);
	for (size_t at = 0; at < VM_SLOT_SIZE; at += STAMP_EVERY)
		memcpy(buffer + at, &pattern, sizeof(pattern));
}

static void note_done(struct vm_spill_request *request, int result)
{
	struct rig_page *page = container_of(request, struct rig_page, request);

	vm_error_save(&page->error, result);
	sem_post(&page->done);
}

static int setup(enum vm_io_engine engine)
{
	static _Alignas(4096) char buffers[RIG_PAGES][VM_SLOT_SIZE];

	rig = (struct rig){ .dir = make_test_dir() };
	rig.config = (struct vm_spill_config){ .dir = rig.dir, .limit = GIB, .engine = engine };
	for (unsigned int i = 0; i < RIG_PAGES; i++) {
		struct rig_page *page = &rig.pages[i];

		page->request.slot = &page->slot;
		page->request.buffer = buffers[i];
		page->request.done = note_done;
		sem_init(&page->done, 0, 0);
	}
	return 0;
}

int rig_setup_ring(void **state)
{
	return setup(VM_IO_URING);
}

int rig_setup_threads(void **state)
{
	return setup(VM_IO_THREADS);
}

int rig_teardown(void **state)
{
	rig_close();
	remove_test_dir(rig.dir);
	return 0;
}

void rig_need_engine(void)
{
	if (rig.config.engine == VM_IO_URING && !io_uring_works())
		skip();
}

void rig_open(void)
{
	rig_need_engine();
	if (vm_spill_open(&rig.config, &rig.spill))
		fail_msg("%s", vm_error_text());
	for (unsigned int i = 0; i < RIG_PAGES; i++)
		assert_int_equal(rig_take(i), i);
}

void rig_close(void)
{
	vm_spill_close(rig.spill);
	rig.spill = NULL;
}

static void rig_prepare(unsigned int page, bool write)
{
	static uint64_t patterns;
	struct rig_page *at = &rig.pages[page];

	at->request.write = write;
	if (write) {
		at->pattern = ++patterns;
		fill(at->request.buffer, at->pattern);
	} else {
		memset(at->request.buffer, UNREAD, VM_SLOT_SIZE);
	}
}

void rig_start(unsigned int page, bool write)
{
	rig_prepare(page, write);
	vm_spill_submit(rig.spill, &rig.pages[page].request);
}

int rig_wait(unsigned int page)
{
	static char expected[VM_SLOT_SIZE];
	struct rig_page *at = &rig.pages[page];
	struct timespec deadline;

	/* Not time(), which calendar.h replaces. */
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += HANG_SECONDS;
	while (sem_timedwait(&at->done, &deadline))
		assert_int_equal(errno, EINTR);
	if (!at->error.code && !at->request.write) {
		uint32_t length = vm_spill_length(&at->request);

		fill(expected, at->pattern);
		memset(expected + length, UNREAD, VM_SLOT_SIZE - length);
		assert_true(memcmp(at->request.buffer, expected, VM_SLOT_SIZE) == 0);
	}
	return at->error.code;
}

int rig_write(unsigned int page)
{
	rig_start(page, true);
	return rig_wait(page);
}

int rig_read(unsigned int page)
{
	rig_start(page, false);
	return rig_wait(page);
}

void rig_round_trip(void)
{
	for (int write = 1; write >= 0; write--) {
		for (unsigned int i = 0; i < RIG_PAGES; i++)
			rig_start(i, write);
		for (unsigned int i = 0; i < RIG_PAGES; i++) {
			if (rig_wait(i))
				fail_msg("%s", rig.pages[i].error.text);
		}
	}
}

void rig_expect_error(unsigned int page, const char *words)
{
	assert_says(rig.pages[page].error.text, rig.config.dir);
	assert_says(rig.pages[page].error.text, words);
}

void rig_put(unsigned int page)
{
	vm_spill_put_slot(rig.spill, &rig.pages[page].slot);
}

uint32_t rig_take(unsigned int page)
{
	assert_int_equal(vm_spill_take_slot(rig.spill, &rig.pages[page].slot), 0);
	return rig.pages[page].slot.index;
}
