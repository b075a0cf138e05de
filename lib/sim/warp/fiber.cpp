// SPDX-License-Identifier: MIT
/* Stacks that one thread switches between, with no system call and in the sanitizers' sight. */
#undef _FORTIFY_SOURCE /* its longjmp() refuses to change stacks */
#include "sim/warp/fiber.h"

#include <setjmp.h>
#include <stdint.h>
#include <sys/mman.h>
#include <ucontext.h>

#ifndef __has_feature
#define __has_feature(feature) 0 // NOLINT(bugprone-reserved-identifier)
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define WITH_ASAN
#endif
#ifdef SIM_TSAN
#include <sanitizer/tsan_interface.h>
#endif
#if !defined(SIM_PORTABLE_FIBERS) && !defined(__x86_64__)
#define SIM_PORTABLE_FIBERS
#endif

/* Its frame is on the real stack, whatever ASan does with the others. */
#define SWITCHING __attribute__((no_sanitize("address")))

namespace sim
{

constexpr size_t GUARD_BYTES = 64 << 10; /* a whole page everywhere */
constexpr size_t STACK_BYTES = PLOT_BYTES - GUARD_BYTES;

#ifdef WITH_ASAN
static thread_local fiber *previous;
#endif

SWITCHING static inline void announce(fiber *from, fiber *to, void **fake_stack)
{
#ifdef WITH_ASAN
	previous = from;
	__sanitizer_start_switch_fiber(fake_stack, to->stack, to->stack_bytes);
#endif
#ifdef SIM_TSAN
	if (to->tsan != from->tsan)
		__tsan_switch_to_fiber(to->tsan, 0);
#endif
}

/* Not inline with ASan: the fiber may be on another thread now, with another `previous`. */
#ifdef WITH_ASAN
SWITCHING __attribute__((noinline)) static void arrive(void *fake_stack)
{
	__sanitizer_finish_switch_fiber(fake_stack, &previous->stack, &previous->stack_bytes);
}
#else
SWITCHING static inline void arrive(void *fake_stack)
{
}
#endif

static char *stack_of(const fiber *self)
{
	return static_cast<char *>(const_cast<void *>(self->stack));
}

SWITCHING static void start(fiber *self)
{
	arrive(nullptr);
	self->entry(self);
}

#ifdef SIM_PORTABLE_FIBERS

static thread_local fiber *starting;

SWITCHING static void start_portably()
{
	start(starting);
}

/* A fiber that has yet to run has nothing saved, and its context lies just above its stack. */
static ucontext_t *first_context(const fiber *self)
{
	return reinterpret_cast<ucontext_t *>(stack_of(self) + self->stack_bytes);
}

static void prepare(fiber *self)
{
	self->stack_bytes -= sizeof(ucontext_t) + -sizeof(ucontext_t) % 64;
	getcontext(first_context(self));
	first_context(self)->uc_stack.ss_sp = stack_of(self);
	first_context(self)->uc_stack.ss_size = self->stack_bytes;
	makecontext(first_context(self), start_portably, 0);
}

SWITCHING void fiber_switch(fiber *from, fiber *to)
{
	void *fake_stack = nullptr;
	jmp_buf registers;

	from->saved = &registers;
	if (_setjmp(registers)) {
		arrive(fake_stack);
		return;
	}
	starting = to;
	announce(from, to, &fake_stack);
	if (!to->saved)
		setcontext(first_context(to));
	_longjmp(*static_cast<jmp_buf *>(to->saved), 1);
}

#else

/* Keeps the registers that a call preserves on the old stack, and takes them from the new one. */
extern "C" void sim_swap_stacks(fiber *to, void **save, void *stack_pointer);
__asm__(".pushsection .text\n"
	".p2align 4\n"
	".type sim_swap_stacks, @function\n"
	"sim_swap_stacks:\n"
	"	push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
	"	mov %rsp, (%rsi)\n"
	"	mov %rdx, %rsp\n"
	"	pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
	"	ret\n"
	".size sim_swap_stacks, . - sim_swap_stacks\n"
	".popsection\n");

/* Six registers of zeros, a return into start(), and a null return address for start() itself. */
static void prepare(fiber *self)
{
	auto *frame = reinterpret_cast<uintptr_t *>(stack_of(self) + self->stack_bytes) - 8;

	frame[6] = reinterpret_cast<uintptr_t>(start);
	self->saved = frame;
}

SWITCHING void fiber_switch(fiber *from, fiber *to)
{
	void *fake_stack = nullptr;

	announce(from, to, &fake_stack);
	sim_swap_stacks(to, &from->saved, to->saved);
	arrive(fake_stack);
}

#endif

#ifdef SIM_TSAN
/* Siblings are one fiber to TSan, which is quicker, except where it must follow their longjmp(). */
static void introduce(fiber *self, const fiber *eldest)
{
#ifdef SIM_PORTABLE_FIBERS
	eldest = self;
#endif
	self->owns_tsan = eldest == self;
	self->tsan = self->owns_tsan ? __tsan_create_fiber(0) : eldest->tsan;
}
#endif

/* Returns what follows the guard, or null. */
static char *map_plot()
{
	void *memory = mmap(nullptr, 2 * PLOT_BYTES, PROT_NONE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);

	if (memory == MAP_FAILED)
		return nullptr;

	const size_t before = PLOT_BYTES - reinterpret_cast<uintptr_t>(memory) % PLOT_BYTES;
	char *plot = static_cast<char *>(memory) + before;

	munmap(memory, before);
	if (before < PLOT_BYTES)
		munmap(plot + PLOT_BYTES, PLOT_BYTES - before);
	if (mprotect(plot + GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE) == 0)
		return plot + GUARD_BYTES;
	munmap(plot, PLOT_BYTES);
	return nullptr;
}

bool fiber_create(fiber *self, void (*entry)(fiber *self), const fiber *eldest)
{
	char *stack = map_plot();

	if (!stack)
		return false;
	*top_of_stack(stack) = self;
	self->entry = entry;
	self->stack = stack;
	self->stack_bytes = reinterpret_cast<char *>(top_of_stack(stack)) - stack;
	prepare(self);
#ifdef SIM_TSAN
	introduce(self, eldest);
#endif
	return true;
}

void fiber_destroy(fiber *self)
{
	char *stack = stack_of(self);

#ifdef WITH_ASAN
	__asan_unpoison_memory_region(stack, STACK_BYTES);
#endif
#ifdef SIM_TSAN
	if (self->owns_tsan)
		__tsan_destroy_fiber(self->tsan);
#endif
	munmap(stack - GUARD_BYTES, PLOT_BYTES);
}

void fiber_adopt(fiber *self)
{
#ifdef SIM_TSAN
	self->tsan = __tsan_get_current_fiber();
#endif
}

} // namespace sim
