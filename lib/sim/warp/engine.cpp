// SPDX-License-Identifier: MIT
/* Runs a launch: schedules its lanes, and keeps the kernels' names and the idle engines. */
#include "sim/warp/engine.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

namespace sim
{

static const registration *registered;
static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
static engine *pool;

bool enrol(registration *entry)
{
	entry->next = registered;
	registered = entry;
	return true;
}

void fault(CUresult result, const char *format, ...)
{
	lane *self = current();
	engine *e = self->engine;

	if (format) {
		char text[512];
		va_list arguments;

		va_start(arguments, format);
		vsnprintf(text, sizeof(text), format, arguments);
		va_end(arguments);
		fprintf(stderr, "vmem simulator: %s, block (%u, %u, %u), thread %u: %s\n",
			e->launch->kernel->name, e->block[0], e->block[1], e->block[2], self->index,
			text);
	}
	e->result = result;
	fiber_switch(&self->context, &e->caller);
	__builtin_unreachable();
}

static uint32_t warp_count(const engine *e)
{
	return (e->threads + WARP_LANES - 1) / WARP_LANES;
}

static void wake_block(engine *e)
{
	for (uint32_t i = 0; i < warp_count(e); i++) {
		const uint32_t left = e->threads - i * WARP_LANES;

		e->warps[i].ready = left < WARP_LANES ? (1u << left) - 1 : ~0u;
	}
}

[[noreturn]] static void report_deadlock(const engine *e)
{
	const meeting *met = &e->met;

	for (uint32_t i = 0; i < warp_count(e); i++) {
		if (e->warps[i].met.arrived)
			met = &e->warps[i].met;
	}
	fault(CUDA_ERROR_LAUNCH_FAILED, "divergent barrier: only %u threads of the %s reach %s:%d",
	      met->arrived, met == &e->met ? "block" : "warp", met->where.file, met->where.line);
}

/* Switches to the next warp that can run, or to the caller at the end of the block. */
__attribute__((noinline)) static void leave_warp(lane *self)
{
	engine *e = self->engine;

	for (uint32_t step = 1; step < warp_count(e); step++) {
		const uint32_t i = (self->index / WARP_LANES + step) % warp_count(e);

		if (e->warps[i].ready) {
			lane *next = &e->lanes[i * WARP_LANES + __builtin_ctz(e->warps[i].ready)];

			fiber_switch(&self->context, &next->context);
			return;
		}
	}
	if (e->running)
		report_deadlock(e);
	fiber_switch(&self->context, &e->caller);
}

static inline void suspend(lane *self)
{
	const uint32_t place = self->index % WARP_LANES;
	const uint32_t ready = self->warp->ready &= ~(1u << place);

	if (!ready)
		return leave_warp(self);
	fiber_switch(&self->context, &(self - place + __builtin_ctz(ready))->context);
}

/* Whether this is the last of @expected lanes. */
static inline bool join(meeting *met, site where, uint32_t expected)
{
	if (met->arrived == 0)
		met->where = where;
	else if (met->where.line != where.line)
		fault(CUDA_ERROR_LAUNCH_FAILED,
		      "divergent barrier: at %s:%d while others are at %s:%d", where.file,
		      where.line, met->where.file, met->where.line);
	if (++met->arrived < expected)
		return false;
	met->arrived = 0;
	return true;
}

void meet_warp(lane *self, void (*resolve)(warp *), site where)
{
	if (!join(&self->warp->met, where, WARP_LANES))
		return suspend(self);
	resolve(self->warp);
	self->warp->ready = ~0u;
}

void meet_block(lane *self, site where)
{
	if (!join(&self->engine->met, where, self->engine->threads))
		return suspend(self);
	wake_block(self->engine);
}

void keep_offers(warp *self)
{
	memcpy(self->results, self->offered, sizeof(self->results));
}

void add_terms(warp *self)
{
	uint64_t sum = 0;

	for (int i = 0; i < WARP_LANES; i++)
		self->sums[i] = sum += self->terms[i];
}

void find_window(engine *self, window *slot, uint64_t address, size_t size)
{
	sim_launch *launch = self->launch;

	slot->epoch = __atomic_load_n(launch->epoch, __ATOMIC_ACQUIRE);
	if (!launch->translate(launch, address, &slot->range) || size > slot->range.end - address)
		fault(CUDA_ERROR_ILLEGAL_ADDRESS);
}

/* A call of its own, because the lane may have moved to another thread since its last block. */
__attribute__((noinline)) static void run_thread(lane *self)
{
	const sim_launch *launch = self->engine->launch;

	self->group = self->issued = self->landed = 0;
	launch->kernel->thread(launch->params);
	self->engine->running--;
	suspend(self);
}

static void run_lane(fiber *context)
{
	for (;;)
		run_thread(reinterpret_cast<lane *>(context));
}

static bool make_lanes(engine *e)
{
	for (; e->lanes_made < e->threads; e->lanes_made++) {
		lane *fresh = &e->lanes[e->lanes_made];

		fresh->engine = e;
		fresh->warp = &e->warps[e->lanes_made / WARP_LANES];
		fresh->index = e->lanes_made;
		if (!fiber_create(&fresh->context, run_lane, &e->lanes[0].context))
			return false;
	}
	return true;
}

static engine *take_engine()
{
	pthread_mutex_lock(&pool_lock);
	engine *e = pool;

	if (e)
		pool = e->next;
	pthread_mutex_unlock(&pool_lock);
	if (e)
		return e;

	void *memory = mmap(nullptr, sizeof(engine), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return memory == MAP_FAILED ? nullptr : static_cast<engine *>(memory);
}

/* A fault leaves lanes in the middle of a kernel, so their engine is not used again. */
static void return_engine(engine *e)
{
	if (e->result != CUDA_SUCCESS) {
		for (uint32_t i = 0; i < e->lanes_made; i++)
			fiber_destroy(&e->lanes[i].context);
		munmap(e, sizeof(*e));
		return;
	}
	pthread_mutex_lock(&pool_lock);
	e->next = pool;
	pool = e;
	pthread_mutex_unlock(&pool_lock);
}

/* Backwards, to catch a kernel that counts on the order of its blocks. */
static void run_grid(engine *e)
{
	const unsigned int *grid = e->launch->grid;
	uint64_t left = uint64_t{ grid[0] } * grid[1] * grid[2];

	fiber_adopt(&e->caller);
	while (left-- && e->result == CUDA_SUCCESS) {
		e->block[0] = left % grid[0];
		e->block[1] = left / grid[0] % grid[1];
		e->block[2] = left / grid[0] / grid[1];
		e->running = e->threads;
		memset(e->shared, JUNK, e->shared_bytes);
		wake_block(e);
		fiber_switch(&e->caller, &e->lanes[0].context);
	}
}

} // namespace sim

const sim_kernel *sim_kernel_find(const char *name)
{
	for (const sim::registration *each = sim::registered; each; each = each->next) {
		if (strcmp(each->kernel.name, name) == 0)
			return &each->kernel;
	}
	return nullptr;
}

CUresult sim_kernel_run(sim_launch *launch)
{
	if (launch->block[0] == 0 || launch->block[0] > sim::MAX_THREADS || launch->block[1] != 1 ||
	    launch->block[2] != 1 || launch->shared_bytes > sim::MAX_SHARED_BYTES)
		return CUDA_ERROR_INVALID_VALUE;
	if (launch->block[0] > launch->kernel->max_threads)
		return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;

	sim::engine *e = sim::take_engine();

	if (!e)
		return CUDA_ERROR_OUT_OF_MEMORY;
	e->launch = launch;
	e->threads = launch->block[0];
	e->shared_bytes = launch->shared_bytes;
	memset(e->read, 0, sizeof(e->read));
	memset(e->windows, 0, sizeof(e->windows));
	if (sim::make_lanes(e))
		sim::run_grid(e);
	else
		e->result = CUDA_ERROR_OUT_OF_MEMORY;
	launch->read_device += e->read[false];
	launch->read_host += e->read[true];

	const CUresult result = e->result;

	sim::return_engine(e);
	return result;
}
