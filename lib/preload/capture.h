/* SPDX-License-Identifier: MIT */
/* The captures under way, each by the stream that began it. No page moves while there is one. */
#ifndef VM_PRELOAD_CAPTURE_H
#define VM_PRELOAD_CAPTURE_H

#include "preload/shim.h"

struct shim_capture;

/*
 * Before a call that may begin or end a capture, outside the gate. The capture counts as under
 * way until shim_capture_settle() says otherwise. NULL if @stream has begun none.
 */
CUresult shim_capture_begin(struct shim_capture **capture);
struct shim_capture *shim_capture_take(CUstream stream);

/* After that call. @capture may be NULL. */
void shim_capture_settle(struct shim_capture *capture, CUstream stream, bool under_way);

/* Forgets the captures of a context that is ending. */
void shim_captures_forget(CUcontext context);

#endif
