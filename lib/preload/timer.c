// SPDX-License-Identifier: MIT
/* Times work on a stream, with a pair of events. */
#include "preload/timer.h"

void shim_timer_drop(struct shim_timer *timer)
{
	if (timer->start)
		shim.cu->EventDestroy(timer->start);
	if (timer->stop)
		shim.cu->EventDestroy(timer->stop);
	*timer = (struct shim_timer){ 0 };
}

void shim_timer_start(struct shim_timer *timer, CUstream stream)
{
	if (shim.cu->EventCreate(&timer->start, CU_EVENT_DEFAULT) ||
	    shim.cu->EventCreate(&timer->stop, CU_EVENT_DEFAULT) ||
	    shim.cu->EventRecord(timer->start, stream))
		shim_timer_drop(timer);
}

void shim_timer_stop(struct shim_timer *timer, CUstream stream)
{
	if (timer->stop && shim.cu->EventRecord(timer->stop, stream))
		shim_timer_drop(timer);
}

bool shim_timer_read(struct shim_timer *timer, uint64_t *ns)
{
	/* In any other mode the query would break another thread's capture. */
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
	CUresult result = CUDA_SUCCESS;
	float ms = 0;

	if (timer->stop && !shim.cu->ThreadExchangeStreamCaptureMode(&mode)) {
		result = shim.cu->EventQuery(timer->stop) ?:
				 shim.cu->EventElapsedTime(&ms, timer->start, timer->stop);
		shim.cu->ThreadExchangeStreamCaptureMode(&mode);
	}
	if (result == CUDA_ERROR_NOT_READY)
		return false;
	shim_timer_drop(timer);
	*ns = !result && ms > 0 ? (uint64_t)((double)ms * SHIM_MS) : 0;
	return true;
}
