/* SPDX-License-Identifier: MIT */
/* Holds up the pager's own streams, which no caller can name. */
#ifndef TESTS_SUPPORT_PAGER_TAP_H
#define TESTS_SUPPORT_PAGER_TAP_H

enum pager_work {
	COPIES_IN = 1 << 0,
	COPIES_OUT = 1 << 1,
	ZERO_FILLS = 1 << 2,
	KERNELS = 1 << 3, /* for these the stall comes after */
};

/* A cmocka group's setup, in place of gpu_setup(). */
int tap_setup(void **state);

/* The table that the library calls, once tap_setup() has found it. */
extern struct vm_cuda *library_driver;

/* From now on, a stall goes before each piece of such @work, on the stream that the pager chose. */
void slow_down(unsigned int work);

/* The pieces that have been held up so far. */
unsigned int held_up(void);

/* Ends slow_down(), and returns how many pieces it held up. */
unsigned int speed_up(void);

#endif
