/* SPDX-License-Identifier: MIT */
/*
 * Puts a stream's copies on the timeline, in batches. A copy call only queues work, so a batch's
 * span runs from the first call until a thread of the stopwatch sees the last copy done, and takes
 * in any wait for earlier work. Two timed events give the part of it that the stream spent on it.
 */
#ifndef VM_WATCH_STOPWATCH_H
#define VM_WATCH_STOPWATCH_H

#include "driver/driver.h"
#include "watch/track.h"

/* One thread drives it, with the GPU's context current. A null one is off, and costs a test. */
struct vm_stopwatch;

/* Leaves *@opened null if there is no timeline. */
int vm_stopwatch_open(const struct vm_gpu *gpu, CUstream stream, enum vm_track track,
		      struct vm_stopwatch **opened);

/* Waits for the copies. */
void vm_stopwatch_close(struct vm_stopwatch *stopwatch);

/*
 * Before a copy of @bytes is queued; after a batch's last. They call the driver, but never wait
 * for the GPU, and a failure costs only the batch's time.
 */
void vm_stopwatch_add(struct vm_stopwatch *stopwatch, uint64_t bytes);
void vm_stopwatch_lap(struct vm_stopwatch *stopwatch);

#endif
