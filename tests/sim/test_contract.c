// SPDX-License-Identifier: MIT
/* The driver under test, real or simulated, answers contract.c as an H200 did. */
#include <limits.h>
#include <stdio.h>

#include "sim/fixture.h"

static void prints_what_the_gpu_printed(void **state)
{
	FILE *expected = fopen("tests/sim/contract.h200.txt", "r"), *printed;
	char directory[PATH_MAX], want[256], got[256];
	int lines = 0;

	setenv("BUILD", "build", 0);
	if (getenv("VMEM_SIM")) {
		snprintf(directory, sizeof(directory), "%s/lib/vmem/sim", getenv("BUILD"));
		setenv("LD_LIBRARY_PATH", directory, 1);
		hide_numa_refusal();
	}
	printed = popen("\"$BUILD\"/tests/sim/contract", "r");
	assert_non_null(expected);
	assert_non_null(printed);
	for (; fgets(want, sizeof(want), expected); lines++) {
		assert_non_null(fgets(got, sizeof(got), printed));
		assert_string_equal(got, want);
	}
	assert_int_not_equal(lines, 0);
	assert_null(fgets(got, sizeof(got), printed));
	assert_int_equal(pclose(printed), 0);
	fclose(expected);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(prints_what_the_gpu_printed) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
