/* SPDX-License-Identifier: MIT */
/*
 * Windows let the CPU stand in for a kernel: dlsym(libcuda, "vmemsim_windows") is one of these.
 * A window has addresses of its own. Device addresses stay out of the CPU's reach.
 */
#ifndef VM_SIM_WINDOW_H
#define VM_SIM_WINDOW_H

#include <stddef.h>
#include <stdint.h>

struct vmemsim_extent {
	uint64_t address;
	uint64_t size;
};

struct vmemsim_windows {
	/* Call it before any device memory is touched: only later memory can be shown. */
	void (*enable)(void);
	/*
	 * Shows @whole contiguously, or gives null. Only the granules that @parts touch can be
	 * accessed, and they must be mapped. The caller has waited for the work on them, and closes
	 * the window before their mappings change.
	 */
	void *(*open)(int device, struct vmemsim_extent whole, const struct vmemsim_extent *parts,
		      size_t count);
	void (*close)(void *window, uint64_t size);
};

#endif
