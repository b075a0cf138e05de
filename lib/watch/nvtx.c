// SPDX-License-Identifier: MIT
/* The timeline's spans as NVTX ranges. NVTX is all headers: it loads a tool's library itself. */
#include "watch/nvtx.h"

#if __has_include(<nvtx3/nvToolsExt.h>)

#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

const bool vm_nvtx_built = true;

static _Atomic(nvtxDomainHandle_t) domain;

static void attach(void)
{
	/* NVTX would load this library even into a set-user-ID program. */
	if (secure_getenv("NVTX_INJECTION64_PATH"))
		domain = nvtxDomainCreateA("vmem");
}

bool vm_nvtx_open(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, attach);
	return domain != NULL;
}

uint64_t vm_nvtx_begin(enum vm_track track, int gpu, uint64_t value)
{
	char name[64];
	nvtxEventAttributes_t range = {
		.version = NVTX_VERSION,
		.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
		.category = track + 1,
		.payloadType = vm_tracks[track].values[0] ? NVTX_PAYLOAD_TYPE_UNSIGNED_INT64 :
							    NVTX_PAYLOAD_UNKNOWN,
		.payload.ullValue = value,
		.messageType = NVTX_MESSAGE_TYPE_ASCII,
		.message.ascii = name,
	};

	if (!domain)
		return 0;
	snprintf(name, sizeof(name), "GPU %d %s", gpu, vm_tracks[track].name);
	return nvtxDomainRangeStartEx(domain, &range);
}

void vm_nvtx_end(uint64_t range)
{
	if (domain)
		nvtxDomainRangeEnd(domain, range);
}

#else

const bool vm_nvtx_built = false;

bool vm_nvtx_open(void)
{
	return false;
}

uint64_t vm_nvtx_begin(enum vm_track track, int gpu, uint64_t value)
{
	return 0;
}

void vm_nvtx_end(uint64_t range)
{
}

#endif
