/* SPDX-License-Identifier: MIT */
/* Stacks that one thread switches between, with no system call and in the sanitizers' sight. */
#ifndef VM_SIM_WARP_FIBER_H
#define VM_SIM_WARP_FIBER_H

#include <stddef.h>

namespace sim
{

struct fiber {
	void *saved;                /* its registers, which are on its own stack */
	void (*entry)(fiber *self); /* never returns */
	const void *stack;
	size_t stack_bytes;
	void *tsan;
};

/* @index staggers the stacks, which would otherwise compete for the same lines of the cache. */
bool fiber_create(fiber *self, void (*entry)(fiber *self), unsigned int index);
void fiber_destroy(fiber *self);

/* Makes @self stand for whatever is running now, so that fibers can switch back to it. */
void fiber_adopt(fiber *self);

void fiber_switch(fiber *from, fiber *to);

} // namespace sim

#endif
