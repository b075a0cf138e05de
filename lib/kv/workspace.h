/* SPDX-License-Identifier: MIT */
/* Scratch memory for attention, shared among streams and threads. */
#ifndef VM_KV_WORKSPACE_H
#define VM_KV_WORKSPACE_H

#include <pthread.h>

#include "kv/launch.h"

#define VM_KV_WORKSPACES 4

struct vm_kv_workspace {
	pthread_mutex_t lock; /* held from the wait for `idle` to its next record */
	CUevent idle;
	CUdeviceptr address;
	/* Under the pool's lock. They only steer the choice; `idle` is what makes it safe. */
	CUstream stream;
	uint64_t last_use;
};

struct vm_kv_workspaces {
	const struct vm_cuda *cu;
	pthread_mutex_t lock;
	uint64_t uses;
	uint64_t bytes; /* of each */
	uint32_t count;
	struct vm_kv_workspace all[VM_KV_WORKSPACES];
};

/*
 * Cuts @bytes at @address into workspaces of @wanted bytes, or makes a smaller one of it. Call
 * vm_kv_workspaces_destroy() even if it fails; that also takes a pool that is all zeros.
 */
int vm_kv_workspaces_init(struct vm_kv_workspaces *pool, const struct vm_cuda *cu,
			  CUdeviceptr address, uint64_t bytes, uint64_t wanted);
void vm_kv_workspaces_destroy(struct vm_kv_workspaces *pool);

/* vm_launch_attend() with one of the pool's workspaces. The caller has leased them. */
int vm_kv_workspaces_attend(struct vm_kv_workspaces *pool, const struct vm_kernels *kernels,
			    const struct vm_layer *layer, struct vm_attend attend, CUstream stream);

#endif
