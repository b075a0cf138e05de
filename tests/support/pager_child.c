// SPDX-License-Identifier: MIT
/* Tests that need a process of their own. */
#include "support/pager_child.h"

#include <sys/mman.h>
#include <unistd.h>

static bool *skipped; /* shared with the child */

static void run_body(void *test)
{
	void *state = NULL;

	((CMUnitTestFunction)test)(&state);
	if (cu)
		pager_teardown(&state);
}

void run_child_test(void **state)
{
	if (!skipped)
		skipped = mmap(NULL, sizeof(*skipped), PROT_READ | PROT_WRITE,
			       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	assert_ptr_not_equal(skipped, MAP_FAILED);
	*skipped = false;
	/* Now: in a chroot, /proc/self/exe leads nowhere once the child has mounts of its own. */
	test_directory();
	run_in_child(run_body, *state);
	if (*skipped)
		skip();
}

void start_fixture(void)
{
	void *state = NULL;

	assert_int_equal(gpu_setup(&state), 0);
	assert_int_equal(pager_setup(&state), 0);
}

void skip_child_unless(bool possible)
{
	if (possible)
		return;
	*skipped = true;
	_exit(0);
}
