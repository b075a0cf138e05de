/* SPDX-License-Identifier: MIT */
/* A clock for tests of the daily limit. The program that includes this defines time() by it. */
#ifndef TESTS_SUPPORT_CALENDAR_H
#define TESTS_SUPPORT_CALENDAR_H

#include <stdatomic.h>
#include <time.h>

#define MIDNIGHT 4102444800 /* 2100-01-01 00:00 UTC */

static _Atomic time_t calendar = MIDNIGHT - 90 * 60;

/* NOLINTNEXTLINE(misc-definitions-in-headers) */
__attribute__((visibility("default"))) time_t time(time_t *timer)
{
	if (timer)
		*timer = calendar;
	return calendar;
}

#endif
