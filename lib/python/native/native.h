/* SPDX-License-Identifier: MIT */
/*
 * What the Python package needs in C: whatever a framework calls without the interpreter.
 *
 * This is no public interface; it changes with lib/python/vmem/_native.py. A call returns 0 or a
 * negative errno, and vmpy_error() then gives the cause.
 */
#ifndef VM_PYTHON_NATIVE_H
#define VM_PYTHON_NATIVE_H

#include <sys/types.h>
#include <vmem/kv.h>

#include "base/error.h"
#include "base/list.h"
#include "driver/driver.h"
#include "sim/window.h"

struct vmpy_pager;

/*
 * A counted reference to a pager, a region, a cache or a lease. A hold keeps its parents, and a
 * tensor keeps its lease, so memory ends only after the last tensor in it, on whichever thread.
 */
struct vmpy_hold {
	void *handle; /* the library's, or an address */
	struct vmpy_pager *pager;
	int (*end)(struct vmpy_hold *hold);
	uint64_t size;   /* of a staged copy */
	CUstream stream; /* of a lease */
	void *detail;    /* of a block */
	uint32_t references;
	uint32_t parent_count;
	struct vmpy_hold *parents[];
};

struct vmpy_pager {
	struct vmem *vm;
	struct vm_gpu gpu;
	const struct vmemsim_windows *windows; /* null on a GPU */
	pid_t pid;
};

/* Carries libvmem's sentence over to our own copy of the error text. */
static inline int vmpy_carry(int err)
{
	return err ? vm_fail(-err, "%s", vmem_last_error()) : 0;
}

static inline int vmpy_no_memory(void)
{
	return vm_fail(ENOMEM, "out of memory");
}

/* A hold with no parents yet and room for some, or null. free() undoes it. */
struct vmpy_hold *vmpy_hold_new(size_t parents);

/* Completes @hold if @err is 0, and frees it otherwise. Returns @err. */
int vmpy_hold_finish(struct vmpy_hold *hold, int err, struct vmpy_hold *const *parents,
		     size_t count, struct vmpy_hold **result);

void vmpy_keep(struct vmpy_hold *hold);

/* Waits for @stream, in the pager's context. */
int vmpy_wait(const struct vmpy_pager *pager, CUstream stream);

#define VMPY_MAX_DIMS 16

/* A strided array under a lease. */
struct vmpy_array {
	uint64_t address;
	uint64_t size; /* bytes, from the first to the last element */
	uint32_t dims;
	uint8_t code; /* DLPack's */
	uint8_t bits;
	uint8_t versioned;
	uint8_t read_only;
	int64_t shape[VMPY_MAX_DIMS];
	int64_t strides[VMPY_MAX_DIMS];
};

#pragma GCC visibility push(default)

const char *vmpy_error(void);
int vmpy_parse_size(const char *name, const char *text, uint64_t *bytes);

/* The last reference ends the thing, and gives that result. In a forked child it does nothing. */
int vmpy_drop(struct vmpy_hold *hold);

int vmpy_open(const struct vmem_config *config, struct vmpy_hold **result);
int vmpy_reserve(struct vmpy_hold *pager, size_t size, unsigned int flags,
		 struct vmpy_hold **result);
int vmpy_acquire(struct vmpy_hold *const *regions, const struct vmem_span *spans, size_t count,
		 CUstream stream, struct vmpy_hold **result);
int vmpy_kv_create(struct vmpy_hold *pager, const struct vmem_kv_config *config,
		   struct vmpy_hold **result);
int vmpy_kv_acquire(struct vmpy_hold *kv, const struct vmem_kv_batch *batch, CUstream stream,
		    struct vmem_kv_view *view, struct vmpy_hold **result);
int vmpy_kv_acquire_state(struct vmpy_hold *kv, const struct vmem_kv_batch *batch, CUstream stream,
			  struct vmem_kv_state *state, struct vmpy_hold **result);

/* For the simulator, whose kernels cannot see CPU tensors: a copy of one, and the way back. */
int vmpy_stage(struct vmpy_hold *pager, const void *data, size_t size, struct vmpy_hold **result);
int vmpy_unstage(struct vmpy_hold *staged, void *data);

/*
 * Makes a DLPack tensor that keeps @lease. On the simulator it is a CPU tensor, of which only the
 * pages of @parts can be touched, and this waits for the lease's stream.
 */
int vmpy_export(struct vmpy_hold *lease, const struct vmpy_array *array,
		const struct vmemsim_extent *parts, size_t count, void **managed);

/* The destructor of a PyCapsule around such a tensor. */
void vmpy_capsule_destroy(void *capsule);

/* An arena packs blocks into regions that have @flags. A new block holds junk. */
int vmpy_arena_create(struct vmpy_hold *pager, unsigned int flags, struct vmpy_hold **result);
int vmpy_arena_allocate(struct vmpy_hold *parent, size_t size, struct vmpy_hold **result);

/* Applies @advice to every block; VMEM_ADVISE_NORMAL prefetches them. */
int vmpy_arena_move(struct vmpy_hold *parent, enum vmem_advice advice);

/* A pool's memory needs no lease: it is on the GPU, except from a park to the next restore. */
int vmpy_pool_create(struct vmpy_hold *pager, struct vmpy_hold **result);
int vmpy_pool_park(struct vmpy_hold *pool, enum vmem_advice advice);
int vmpy_pool_restore(struct vmpy_hold *pool);

/* Sets the pool that this thread allocates from, which may be null, and gives the one before. */
struct vmpy_hold *vmpy_pool_use(struct vmpy_hold *pool);

/* PyTorch's pluggable allocator. */
void *vmpy_pool_allocate(size_t size, int device, CUstream stream);
void vmpy_pool_free(void *addr, size_t size, int device, CUstream stream);

#pragma GCC visibility pop

#endif
