/* SPDX-License-Identifier: MIT */
/* How the shim reports the time that a program spends at its gate. */
#ifndef VM_PAGER_STALL_H
#define VM_PAGER_STALL_H

/*
 * Bracket a wait of one of the program's threads, with no pager's lock held. They may nest. Since
 * there is one gate for all GPUs, the wait is a stall of every pager of the process.
 */
void vm_gate_stall_begin(void);
void vm_gate_stall_end(void);

#endif
