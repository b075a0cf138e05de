// SPDX-License-Identifier: MIT
/* Follows each capture to its end, which may be that of its stream or its context. */
#include "preload/capture.h"

#include <stdlib.h>

#include "preload/gate.h"

struct shim_capture {
	struct vm_list link;
	CUstream stream;
	CUcontext context;
	pthread_t thread; /* which tells one CU_STREAM_PER_THREAD from another */
};

/* Under shim.lock. */
static struct vm_list captures = { &captures, &captures };

static struct shim_capture *capture_of(struct vm_list *link)
{
	return container_of(link, struct shim_capture, link);
}

static void end(struct shim_capture *capture)
{
	free(capture);
	shim_quiet_allow();
}

CUresult shim_capture_begin(struct shim_capture **capture)
{
	CUresult result = shim_quiet_forbid();

	if (result)
		return result;
	*capture = calloc(1, sizeof(**capture));
	if (*capture)
		return CUDA_SUCCESS;
	shim_quiet_allow();
	return CUDA_ERROR_OUT_OF_MEMORY;
}

struct shim_capture *shim_capture_take(CUstream stream)
{
	struct shim_capture *found = NULL;
	CUcontext context = NULL;

	if (!shim_any_capture())
		return NULL;
	SHIM_CU(CtxGetCurrent, &context);
	shim_lock();
	vm_list_for_each(link, &captures) {
		struct shim_capture *capture = capture_of(link);

		if (capture->stream == stream &&
		    (stream != CU_STREAM_PER_THREAD ||
		     (capture->context == context &&
		      pthread_equal(capture->thread, pthread_self())))) {
			vm_list_remove(link);
			found = capture;
			break;
		}
	}
	shim_unlock();
	return found;
}

void shim_capture_settle(struct shim_capture *capture, CUstream stream, bool under_way)
{
	if (!capture)
		return;
	if (!under_way) {
		end(capture);
		return;
	}
	capture->stream = stream;
	capture->thread = pthread_self();
	SHIM_CU(StreamGetCtx, stream, &capture->context);
	shim_lock();
	vm_list_push_back(&captures, &capture->link);
	shim_unlock();
}

void shim_captures_forget(CUcontext context)
{
	shim_lock();
	vm_list_for_each_safe(link, &captures) {
		if (capture_of(link)->context == context) {
			vm_list_remove(link);
			end(capture_of(link));
		}
	}
	shim_unlock();
}
