/* SPDX-License-Identifier: MIT */
/* The timeline's spans as NVTX ranges, for Nsight. With no tool attached, these do nothing. */
#ifndef VM_WATCH_NVTX_H
#define VM_WATCH_NVTX_H

#include <stdbool.h>
#include <stdint.h>

#include "watch/track.h"

/* False if the build found no NVTX headers. */
extern const bool vm_nvtx_built;

/* Whether a tool is attached. */
bool vm_nvtx_open(void);

uint64_t vm_nvtx_begin(enum vm_track track, int gpu, uint64_t value);
void vm_nvtx_end(uint64_t range);

#endif
