// SPDX-License-Identifier: MIT
/* The exported entry points, made from the table, and what each treatment does. */
#include "preload/capture.h"
#include "preload/gate.h"
#include "preload/handlers.h"
#include "preload/record.h"
#include "preload/work.h"

/* For the rows. */
#define STREAM(stream) ((stream) ?: per_thread ? CU_STREAM_PER_THREAD : NULL)
#define NAMES (&work.names)

/* The call, inside the gate; again for as long as the driver lacks memory that it can be given. */
#define GATED() AFTER((void)0)

/* The same, and @note after a success. */
#define AFTER(note) AFTER_BODY, note
#define AFTER_BODY(call, note)         \
	do {                           \
		result = shim_enter(); \
		if (result)            \
			break;         \
		result = call;         \
		if (!result)           \
			(note);        \
		shim_leave();          \
	} while (shim_retry(result, &tries))

/* @handler answers, or gives SHIM_PASS for the gated call. */
#define OWN(handler) OWN_BODY, handler
#define OWN_BODY(call, handler)  \
	result = handler;        \
	if (result == SHIM_PASS) \
	AFTER_BODY(call, (void)0)

/* Work on @stream. For a launch, @naming runs only while memory overflows or a trace is recorded.
 */
#define WORK(stream, naming) WORK_BODY, stream, false, naming
#define WORK_BODY(call, stream, is_copy, naming)                          \
	do {                                                              \
		struct shim_work work;                                    \
                                                                          \
		result = shim_work_begin(&work, STREAM(stream), is_copy); \
		if (!result && work.watched) {                            \
			naming;                                           \
			result = shim_work_place(&work);                  \
		}                                                         \
		if (!result)                                              \
			result = call;                                    \
		shim_work_end(&work, result);                             \
	} while (shim_retry(result, &tries))

/* Linear transfers, which go to the driver in pieces that each have one kind of backing. */
#define COPY(stream) WORK_SPLIT, stream, (uintptr_t)from, 1, ADVANCE(from)
#define FILL(stream) WORK_SPLIT, stream, 0, sizeof(value), (void)0
#define ADVANCE(address) ((address) = (__typeof__(address))((uintptr_t)(address) + bytes))
#define WORK_SPLIT(call, stream, source, width, advance_source)                               \
	WORK_BODY(({                                                                          \
			  size_t left = count, bytes;                                         \
                                                                                              \
			  do {                                                                \
				  count = shim_work_piece(&work, (uintptr_t)to, source, left, \
							  width);                             \
				  result = call;                                              \
				  bytes = result ? 0 : count * (width);                       \
				  left -= bytes / (width);                                    \
				  ADVANCE(to);                                                \
				  advance_source;                                             \
			  } while (!result && left);                                          \
			  count = left;                                                       \
			  result;                                                             \
		  }),                                                                         \
		  stream, true, shim_name_copy(NAMES, (uintptr_t)to, source, count *(width)))

/* A wait queues nothing, and may last, so it stays outside the gate. */
#define WAIT(stream) WAIT_BODY, stream
#define WAIT_BODY(call, stream) \
	result = call;          \
	shim_record_sync(stream)

#define CAPTURE(stream) CAPTURE_BODY, stream
#define CAPTURE_BODY(call, stream)                       \
	struct shim_capture *capture = NULL;             \
                                                         \
	result = shim_capture_begin(&capture) ?: (call); \
	shim_capture_settle(capture, STREAM(stream), !result)

/* A call that fails may end the capture too. */
#define END_CAPTURE(stream) END_CAPTURE_BODY, stream
#define END_CAPTURE_BODY(call, stream)                                    \
	struct shim_capture *capture = shim_capture_take(STREAM(stream)); \
                                                                          \
	result = call;                                                    \
	shim_capture_settle(capture, STREAM(stream), result &&shim_is_capturing(STREAM(stream)))

/* A capture ends with the stream that began it. */
#define DROP_CAPTURE(stream) DROP_CAPTURE_BODY, stream
#define DROP_CAPTURE_BODY(call, stream)                           \
	struct shim_capture *capture = shim_capture_take(stream); \
                                                                  \
	result = call;                                            \
	shim_capture_settle(capture, stream, result != CUDA_SUCCESS)

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define APPLY(call, body, ...) body(call, __VA_ARGS__)
#define DEFINE(name, twin, list, ...)                                                        \
	SHIM_EXPORT CUresult cu##name SHIM_PARAMETERS list;                                  \
	CUresult cu##name SHIM_PARAMETERS list                                               \
	{                                                                                    \
		__typeof__(cu##name) *real = shim_real(SHIM_ID_##name);                      \
		__attribute__((unused)) const bool per_thread = twin;                        \
		__attribute__((unused)) unsigned int tries = 0;                              \
		CUresult result;                                                             \
                                                                                             \
		if (!real)                                                                   \
			return shim_library() ? CUDA_ERROR_NOT_FOUND : CUDA_ERROR_NO_DEVICE; \
		if (shim.forked)                                                             \
			return real list;                                                    \
		APPLY(real list, __VA_ARGS__);                                               \
		return result;                                                               \
	}
/* NOLINTEND(bugprone-macro-parentheses) */
#define DEFINE_ROW(name, variant, ...) SHIM_##variant(DEFINE, name, __VA_ARGS__)
SHIM_ENTRIES(DEFINE_ROW)

void *const shim_wrappers[SHIM_WRAPPED] = {
#define ADDRESS(name, ...) cu##name,
#define ADDRESSES(name, variant, ...) SHIM_##variant(ADDRESS, name, )
	SHIM_ENTRIES(ADDRESSES)
};
