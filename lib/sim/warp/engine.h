/* SPDX-License-Identifier: MIT */
/*
 * An engine runs a launch on the calling thread, one block at a time. Each CUDA thread is a lane:
 * a fiber that runs until it must wait for its warp or its block. A warp goes on for as long as
 * any of its lanes can, so a missing barrier shows as a wrong result.
 */
#ifndef VM_SIM_WARP_ENGINE_H
#define VM_SIM_WARP_ENGINE_H

#include "kernels/params.h"
#include "sim/kernel.h"
#include "sim/warp/fiber.h"

namespace sim
{

constexpr unsigned int MAX_THREADS = 1024;
constexpr unsigned int MAX_SHARED_BYTES = 256 << 10;
constexpr unsigned int MAX_COPIES = 128; /* under way, per lane */
constexpr unsigned int WINDOWS = 64;
constexpr unsigned char JUNK = 0xff; /* NaN in every floating type */

/* A place in a kernel's source. */
struct site {
	const char *file;
	int line;
};

#define SIM_HERE ::sim::site where = { __builtin_FILE(), __builtin_LINE() }

/* Lanes that wait for each other. They must all come from the same place. */
struct meeting {
	unsigned int arrived;
	site where;
};

/* In words of two elements: A by [row][column / 2], B by [row / 2][column]. */
struct mma_operands {
	uint32_t a[16][8];
	uint32_t b[8][8];
	float c[16][8];
	float d[16][8];
};

struct warp {
	uint32_t ready; /* a bit per lane */
	meeting met;
	/* The last lane to arrive makes the results, which last until all have arrived again. */
	uint32_t offered[WARP_LANES];
	uint32_t results[WARP_LANES];
	uint64_t terms[WARP_LANES];
	uint64_t sums[WARP_LANES];
	alignas(64) mma_operands mma;
};

/* An asynchronous copy, which lands only when the lane waits for it. */
struct copy {
	const char *from; /* null for zeros */
	uint32_t offset;
	uint32_t group;
};

struct lane {
	fiber context; /* first, so that it converts to the lane */
	struct engine *engine;
	struct warp *warp;
	uint32_t index;
	uint32_t group;          /* of copies: the one that is open */
	uint32_t issued, landed; /* copies, modulo MAX_COPIES */
	copy copies[MAX_COPIES];
};

struct window {
	sim_window range;
	uint64_t epoch;
};

struct engine {
	sim_launch *launch;
	uint32_t block[3];
	uint32_t threads;
	uint32_t running; /* threads of the block that have not returned */
	uint32_t shared_bytes;
	meeting met;
	CUresult result;
	uint64_t read[2]; /* by sim_window.on_host */
	window windows[WINDOWS];
	fiber caller;
	engine *next; /* in the pool */
	uint32_t lanes_made;
	warp warps[MAX_THREADS / WARP_LANES];
	lane lanes[MAX_THREADS];
	alignas(128) char shared[MAX_SHARED_BYTES];
};

static inline lane *current()
{
	return reinterpret_cast<lane *>(fiber_running());
}

/* Ends the launch with @result. What a GPU would not report by itself has a @format to print. */
[[noreturn]] void fault(CUresult result, const char *format = nullptr, ...)
	__attribute__((format(printf, 2, 3)));

/* Waits for the whole warp. The last lane calls @resolve first. */
void meet_warp(lane *self, void (*resolve)(warp *), site where);
void meet_block(lane *self, site where);

/* Looks up what the cache of windows lacks, or faults. */
void find_window(engine *self, window *slot, uint64_t address, size_t size);

void keep_offers(warp *self);
void add_terms(warp *self);
template <typename T>
void resolve_mma(warp *self);

struct registration {
	sim_kernel kernel;
	const registration *next;
};

/* Returns true, so that it can initialise a variable when the simulator is loaded. */
bool enrol(registration *entry);

} // namespace sim

#endif
