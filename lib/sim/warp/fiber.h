/* SPDX-License-Identifier: MIT */
/* Stacks that one thread switches between, with no system call and in the sanitizers' sight. */
#ifndef VM_SIM_WARP_FIBER_H
#define VM_SIM_WARP_FIBER_H

#include <stddef.h>
#include <stdint.h>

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

/* Each stack has an aligned plot of this size: a guard, the stack, then a pointer to its fiber. */
constexpr uintptr_t PLOT_BYTES = 256 << 10;

/* Tops are staggered, or they would compete for the same lines of the cache. */
static inline fiber **top_of_stack(const void *inside)
{
	const uintptr_t plot = reinterpret_cast<uintptr_t>(inside) / PLOT_BYTES;

	return reinterpret_cast<fiber **>((plot + 1) * PLOT_BYTES - 64 - plot % 64 * 320);
}

/*
 * Only on a fiber. A thread-local variable would be as fast only in static TLS, of which a program
 * that has loaded PyTorch may have none left for dlopen().
 */
static inline fiber *fiber_running()
{
	return *top_of_stack(__builtin_frame_address(0));
}

/* Makes one of the fibers that take turns with @eldest, which is the first. */
bool fiber_create(fiber *self, void (*entry)(fiber *self), const fiber *eldest);
void fiber_destroy(fiber *self);

/* Makes @self stand for whatever is running now, so that fibers can switch back to it. */
void fiber_adopt(fiber *self);

void fiber_switch(fiber *from, fiber *to);

} // namespace sim

#endif
