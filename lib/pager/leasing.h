/* SPDX-License-Identifier: MIT */
/* For an owner of standing pages (standing.h) that goes over to leases. */
#ifndef VM_PAGER_LEASING_H
#define VM_PAGER_LEASING_H

#include <stdbool.h>
#include <vmem/vmem.h>

/* Needs a thaw, which then lasts. Every page stops standing, and keeps its bytes and its place. */
void vm_unstand_all(struct vmem *vm);

/*
 * While @on, the pager takes back what vm_lend() has given only for a lease that cannot do without.
 * A thawed pager's guesses would otherwise have it before the driver does.
 */
void vm_withhold(struct vmem *vm, bool on);

#endif
