// SPDX-License-Identifier: MIT
/* The pager itself under each kind of reuse that its policy tells apart. */
#include "support/pager.h"

enum { LIMIT = 32, PAGES = 48 };

static void touch(char *region, size_t page)
{
	assert_ok(vmem_release(lease_pages(region + page * PAGE, 1, VMEM_READ, s1)));
}

static uint64_t fetched_pages(void)
{
	return stats().moved_bytes.to_device / PAGE;
}

static char *written_region(void)
{
	char *region;

	open_pager(LIMIT, PAGES + 2, 0);
	region = reserve_pages(PAGES);
	write_pages(region, PAGES, 1);
	return region;
}

/* The least possible is the overflow, once each way; the ring adds two pages to it. */
static void forward_and_back_fetches_little_more_than_the_overflow(void **state)
{
	enum { LEARNING = 4, CYCLES = 3 };
	char *region = written_region();
	uint64_t before = 0;

	for (int cycle = 0; cycle < LEARNING + CYCLES; cycle++) {
		before = cycle == LEARNING ? fetched_pages() : before;
		for (size_t i = 0; i < 2 * PAGES; i++)
			touch(region, i < PAGES ? i : 2 * PAGES - 1 - i);
	}
	assert_in_range((fetched_pages() - before) / CYCLES, 2 * (PAGES - LIMIT) - 2,
			2 * (PAGES - LIMIT + 4));
	expect_pages(region, PAGES, 1);
}

static void a_second_model_is_not_fetched_twice(void **state)
{
	enum { MODEL = PAGES / 2 };
	char *region = written_region();
	uint64_t before;

	for (size_t i = 0; i < 8 * MODEL; i++)
		touch(region, i % MODEL);
	before = fetched_pages();
	for (size_t i = 0; i < 4 * MODEL; i++)
		touch(region, MODEL + i % MODEL);
	assert_in_range(fetched_pages() - before, PAGES - LIMIT, MODEL + 4);
	expect_pages(region, PAGES, 1);
}

/* A tenth of the uses go to the 24 rare pages, of which 8 fit beside the others. */
static void frequent_pages_stay(void **state)
{
	enum { USES = 600, HALF = PAGES / 2 };
	char *region = written_region();
	uint64_t seed = 1, before = 0;

	for (int use = 0; use < 2 * USES; use++) {
		uint64_t random = vm_random(&seed);

		before = use == USES ? fetched_pages() : before;
		touch(region, (random % 10 ? HALF : 0) + random / 10 % HALF);
	}
	assert_in_range(fetched_pages() - before, 1, USES / 10);
	expect_pages(region, PAGES, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		pager_test_both_modes(forward_and_back_fetches_little_more_than_the_overflow),
		pager_test_both_modes(a_second_model_is_not_fetched_twice),
		pager_test_both_modes(frequent_pages_stay),
	};

	return run_pager_tests(tests);
}
