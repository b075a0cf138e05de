/* SPDX-License-Identifier: MIT */
/* A caller's hold on a set of pages, from naming them until they are resident. With the lock. */
#ifndef VM_PAGER_CLAIM_H
#define VM_PAGER_CLAIM_H

#include "pager/pager.h"

int vm_span_check(const struct vmem *vm, const struct vmem_span *spans, size_t index,
		  struct vm_region **region);

/* Makes a lease that names each page of @spans once, and pins none. Free it on failure too. */
int vm_claims_gather(struct vmem *vm, const struct vmem_span *spans, size_t count,
		     struct vmem_lease **lease);

/*
 * Pins every page or none, waiting for others' releases if it must. The lease is then loading,
 * and the mover's failures land in @failure.
 */
int vm_claims_admit(struct vmem *vm, struct vmem_lease *lease, struct vm_error *failure,
		    bool *waited);

/* Waits until every page is usable, once its frame's fences have passed. */
int vm_claims_load(struct vmem *vm, struct vmem_lease *lease, bool *waited);

/* Ends the loading, whether it worked or not. */
void vm_claims_stop_loading(struct vmem *vm, struct vmem_lease *lease);

/* Undoes whatever of the above has been done. */
void vm_lease_free(struct vmem *vm, struct vmem_lease *lease);

#endif
