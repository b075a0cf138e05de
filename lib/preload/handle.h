/* SPDX-License-Identifier: MIT */
/*
 * A program's own cuMemCreate() handles. Each is a region at a hidden address, whose pages its
 * mappings share, until something outside the shim needs the memory itself. Then it is made real.
 */
#ifndef VM_PRELOAD_HANDLE_H
#define VM_PRELOAD_HANDLE_H

#include "preload/handlers.h"

struct shim_handle {
	shim_handle_id id; /* the program's: this struct's address */
	struct vm_list link;
	struct shim_device *device;
	uint64_t size;
	CUmemAllocationProp properties;
	unsigned int references; /* the program's; a mapping keeps it too */
	struct vm_list mappings;
	bool written;        /* it has been mapped */
	void *hidden;        /* NULL once it is real */
	shim_handle_id real; /* the driver's */
};

/* These need the lock. The first gives NULL for a handle that is the driver's, or is released. */
struct shim_handle *shim_handle_find(shim_handle_id id);
void shim_handle_put(struct shim_handle *handle);
void shim_region_drop(struct shim_device *device, void *address, uint64_t size, uint64_t fresh);

/* At a quiet point, with the lock: maps the handle's real memory there, or else its pages. */
CUresult shim_remap(struct shim_allocation *mapping);

/* At a quiet point: makes every handle of a device real. */
CUresult shim_handles_make_real(const struct shim_device *device);

/* Outside the gate: makes the handles that are mapped in a range real. */
CUresult shim_pin_mappings(CUdeviceptr address, size_t size);

/* Explains, and gives the result for, a call that needed a quiet point in vain. */
CUresult shim_not_quiet(void);

#endif
