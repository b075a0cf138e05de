/* SPDX-License-Identifier: MIT */
/* What layers built on the pager may ask of it beyond the public interface. */
#ifndef VM_PAGER_CLIENT_H
#define VM_PAGER_CLIENT_H

#include <vmem/vmem.h>

#include "driver/driver.h"

/* -EINVAL for a null handle, -ECHILD in a forked child, -EIO once the context has died. */
int vm_pager_usable(struct vmem *vm);

const struct vm_gpu *vm_pager_gpu(const struct vmem *vm);

/* Has vmem_release() call @ended, on its caller's thread and with no lock held, as it returns. */
void vm_lease_on_release(struct vmem_lease *lease, void (*ended)(void *arg), void *arg);

#endif
