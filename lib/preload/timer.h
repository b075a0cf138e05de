/* SPDX-License-Identifier: MIT */
/* Times work on a stream, with a pair of events, and never waits for it. */
#ifndef VM_PRELOAD_TIMER_H
#define VM_PRELOAD_TIMER_H

#include "preload/shim.h"

/* A zeroed one is idle. */
struct shim_timer {
	CUevent start;
	CUevent stop;
};

/* A failure of either leaves it idle. */
void shim_timer_start(struct shim_timer *timer, CUstream stream);
void shim_timer_stop(struct shim_timer *timer, CUstream stream);

/* False while the work runs. Else it is idle again, and *@ns is the time, or 0 if none is known. */
bool shim_timer_read(struct shim_timer *timer, uint64_t *ns);
void shim_timer_drop(struct shim_timer *timer);

#endif
