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
	bool owns_tsan;
};

/*
 * Makes number @index of the fibers that take turns with @eldest, which is number 0. Their stacks
 * are staggered, or they would compete for the same lines of the cache.
 */
bool fiber_create(fiber *self, void (*entry)(fiber *self), const fiber *eldest, unsigned int index);
void fiber_destroy(fiber *self);

/* Makes @self stand for whatever is running now, so that fibers can switch back to it. */
void fiber_adopt(fiber *self);

void fiber_switch(fiber *from, fiber *to);

} // namespace sim

#endif
