/* SPDX-License-Identifier: MIT */
/* Tests that need a process of their own. The program that lists them never starts the driver. */
#ifndef TESTS_SUPPORT_PAGER_CHILD_H
#define TESTS_SUPPORT_PAGER_CHILD_H

#include "support/pager.h"

/* @test is a function like any test's. It runs in a child, and calls start_fixture() when ready. */
/* clang-format off */
#define child_test(test) { #test, run_child_test, NULL, NULL, (void *)(test) }
/* clang-format on */
void run_child_test(void **state);

void start_fixture(void);

/* Ends the child, and skips its test, unless @possible. */
void skip_child_unless(bool possible);

#endif
