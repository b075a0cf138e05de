/* SPDX-License-Identifier: MIT */
/*
 * The mover's parts. All run on its thread with the lock held, unless they say otherwise.
 *
 * A step does one thing toward its goal and may drop the lock meanwhile, so its caller looks at
 * the state afresh and calls it again. It returns an enum vm_step, or a negative errno.
 */
#ifndef VM_PAGER_MOVER_H
#define VM_PAGER_MOVER_H

#include "pager/pager.h"

enum vm_step {
	VM_DONE,  /* the goal holds */
	VM_MOVED, /* call again */
	VM_WAIT,  /* for the GPU, the disk or a caller; the lock was not dropped */
	VM_FULL,  /* there is no room, and none is coming; the lock was not dropped */
};

/* mover.c */

int vm_mover_start(struct vmem *vm); /* without the lock, like the next */
void vm_mover_stop(struct vmem *vm);

/* From any thread. The second also gives tiers that fell short another chance. */
void vm_mover_wake(struct vmem *vm);
void vm_mover_call(struct vmem *vm);

/* Turns a poll's answer into VM_DONE, VM_WAIT or an error, and has the mover look again soon. */
int vm_await(struct vmem *vm, int polled);

void vm_page_occupy(struct vm_page *page);
void vm_page_vacate(struct vmem *vm, struct vm_page *page);

/* lane.c */

int vm_lane_open(struct vmem *vm, struct vm_lane *lane);
void vm_lane_close(struct vmem *vm, struct vm_lane *lane);

/* Records the fence of the copies so far, so that others can wait for them. */
void vm_lane_flush(struct vmem *vm, struct vm_lane *lane);

/* Queue the filling of the page's frame (with nothing, unless @fetch), and its copy to @host. */
int vm_lane_fill(struct vmem *vm, struct vm_page *page, bool fetch);
int vm_lane_drain(struct vmem *vm, struct vm_page *page, struct vm_frame *host);

/* pool.c */

void vm_pool_init(struct vm_pool *pool);

/* Destroys every frame, which must all be free and idle. Without the lock. */
void vm_pool_close(struct vmem *vm, struct vm_pool *pool);

/* Bytes that can be had with no eviction and no draining. */
uint64_t vm_pool_room(const struct vm_pool *pool);

/* A step that yields a frame with VM_DONE, and then has not dropped the lock. */
int vm_pool_take(struct vmem *vm, struct vm_pool *pool, uint32_t size, struct vm_frame **frame);

/* Takes a given frame off its list; puts one back. From any thread. */
void vm_pool_claim(struct vm_pool *pool, struct vm_frame *frame);
void vm_pool_put(struct vm_pool *pool, struct vm_frame *frame);

/* Polls whether the GPU has finished with a frame. */
int vm_frame_idle(struct vmem *vm, const struct vm_frame *frame);

/* Steps: destroy one unowned frame; destroy the idle free ones; make spare ones. */
int vm_pool_retire(struct vmem *vm, struct vm_pool *pool, struct vm_frame *frame);
int vm_pool_trim(struct vmem *vm, struct vm_pool *pool);
int vm_pool_grow(struct vmem *vm, struct vm_pool *pool);

/* mapping.c */

/* Steps: put the page's own frame behind its address; put nothing there. */
int vm_map(struct vmem *vm, struct vm_page *page);
int vm_unmap(struct vmem *vm, struct vm_page *page);

/* The page that a draining frame is still mapped for. */
struct vm_page *vm_frame_leaver(const struct vm_frame *frame);

/* A step that unmaps the evicted pages whose work has ended, and so frees their frames. */
int vm_unmap_drained(struct vmem *vm);

/* The same for the oldest only, for one who needs a frame; VM_FULL if none is draining. */
int vm_await_draining(struct vmem *vm);

/* device.c */

/* Steps: make the page usable; give it a frame and its bytes, but no mapping. */
int vm_load(struct vmem *vm, struct vm_page *page, enum vm_urgency urgency);
int vm_load_frame(struct vmem *vm, struct vm_page *page, enum vm_urgency urgency);

/* Steps on a page that is not held: give it a copy off the device; take its frame. */
int vm_clean(struct vmem *vm, struct vm_page *page, enum vm_urgency urgency);
int vm_evict(struct vmem *vm, struct vm_page *page, enum vm_urgency urgency);

/* host.c */

/* Whether vm_read_ahead() has found the page among the next to load, in this round. */
bool vm_page_about_to_load(const struct vmem *vm, const struct vm_page *page);

/* As vm_pool_take(), but it makes room. */
int vm_host_take(struct vmem *vm, uint32_t size, enum vm_urgency urgency, struct vm_frame **frame);

/* Steps: bring a page's bytes into RAM if only the disk has them; move them from RAM to disk. */
int vm_stage(struct vmem *vm, struct vm_page *page, enum vm_urgency urgency);
int vm_spill(struct vmem *vm, struct vm_page *page);

/* A step for when only the device has room: it moves a page there, to free its host frame. */
int vm_host_unjam(struct vmem *vm);

/* The error behind VM_FULL. */
int vm_explain_full(struct vmem *vm);

/* transfer.c */

uint64_t vm_disk_room(const struct vmem *vm);

/* Steps that do not drop the lock. The read owns @host from then on, even if it fails. */
int vm_transfer_write(struct vmem *vm, struct vm_page *page);
int vm_transfer_read(struct vmem *vm, struct vm_page *page, struct vm_frame *host);

/* Submits the transfers whose frames the GPU has finished with. */
void vm_transfers_submit(struct vmem *vm);

/* From any thread. The page loses the copy being transferred; its memory is freed afterwards. */
void vm_transfer_abandon(struct vmem *vm, struct vm_page *page);

/* From any thread. */
void vm_slots_free(struct vmem *vm, struct vm_slot *slots, uint32_t size);

/* Memory that transfers hold and no page does. */
void vm_transfers_count(const struct vmem *vm, uint64_t *host_bytes, uint64_t *disk_bytes);

/* ahead.c: steps that nobody waits for */

int vm_prefetch_step(struct vmem *vm);
int vm_write_back_step(struct vmem *vm);
int vm_read_ahead(struct vmem *vm);
int vm_write_behind(struct vmem *vm);

/* From any thread: whether a lease's start or end gives those anything to do. */
bool vm_ahead_wanted(const struct vmem *vm);

/* order.c */

enum vm_order_kind {
	VM_ORDER_HOST,
	VM_ORDER_DISK,
	VM_ORDER_UNMAP,
	VM_ORDER_FREE, /* the whole region, which is unmapped and has left the table */
};

/* From a caller: has the mover do that to the pages in [@first, @end), and waits for it. */
int vm_order(struct vmem *vm, enum vm_order_kind kind, struct vm_region *region, size_t first,
	     size_t end);

int vm_orders_step(struct vmem *vm);

#endif
