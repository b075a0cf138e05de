/* SPDX-License-Identifier: MIT */
/* Stacks that one thread switches between, with no system call and in the sanitizers' sight. */
#ifndef VM_SIM_WARP_FIBER_H
#define VM_SIM_WARP_FIBER_H

#include <setjmp.h>
#include <stddef.h>

#if !defined(__x86_64__) && !defined(SIM_PORTABLE_FIBERS)
#define SIM_PORTABLE_FIBERS
#endif

namespace sim
{

struct fiber {
	void *stack_pointer;
	void (*entry)(fiber *self); /* never returns */
	const void *stack;
	size_t stack_bytes;
	void *tsan;
#ifdef SIM_PORTABLE_FIBERS
	jmp_buf registers;
#endif
};

/* @index staggers the stacks, which would otherwise compete for the same lines of the cache. */
bool fiber_create(fiber *self, void (*entry)(fiber *self), unsigned int index);
void fiber_destroy(fiber *self);

/* Makes @self stand for whatever is running now, so that fibers can switch back to it. */
void fiber_adopt(fiber *self);

void fiber_switch(fiber *from, fiber *to);

} // namespace sim

#endif
