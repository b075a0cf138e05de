/* SPDX-License-Identifier: MIT */
/*
 * The pager's state, and its invariants, which validate.c checks.
 *
 * 1. The last good copy of a page is never dropped. A failed move leaves the page where it was.
 * 2. A frame is reused or unmapped only after the work that leased it has finished on the GPU.
 * 3. No tier passes its limit, even for a moment, staging included.
 * 4. A lease is granted whole or not at all. One that can never fit gets -E2BIG, at once.
 * 5. A clean page is not written again.
 * 6. Bytes from disk are checked against a checksum before anything sees them.
 * 7. The spill file has no name, so no exit of any kind leaves it behind.
 *
 * A page's copies all hold the same bytes:
 *
 *   written   content   host or slots   the page is
 *   no        any       no              zeros
 *   yes       VALID     no              dirty: the device has the only copy
 *   yes       VALID     yes             clean
 *   yes       other     yes             evicted
 *
 * The books run ahead of the GPU: a copy counts once it is queued, and a frame is free once its
 * page has left. Each frame keeps the fences that whoever touches it next must wait for.
 *
 * One lock guards everything. Callers pin pages and say what they need; only the mover moves pages
 * and frames. It drops the lock around driver calls, and marks the page concerned `busy`: until it
 * is done, others may pin that page, but neither use nor discard it.
 */
#ifndef VM_PAGER_PAGER_H
#define VM_PAGER_PAGER_H

#include <vmem/vmem.h>

#include "base/error.h"
#include "pager/client.h"
#include "pager/fence.h"
#include "policy/history.h"
#include "policy/level.h"
#include "tier/limits.h"
#include "tier/memory.h"

struct vm_frame {
	struct vm_memory memory;
	struct vm_list link;      /* on a list of its pool while nothing owns it */
	struct vm_fence *filled;  /* the last copy into it */
	struct vm_fence *drained; /* the last copy out of it */

	/* Device frames only. */
	struct vm_page *owner;
	struct vm_fence_set uses; /* leases that have ended since it was filled */
	struct vm_list aliases;   /* the pages whose addresses map it */
	uint64_t filled_at;       /* by vmem.loaded_bytes */
	bool draining;
};

/* A tier gave less than its limit. That holds until the next caller has to wait. */
struct vm_shortage {
	struct vm_error error;
	uint64_t ceiling; /* the bytes that the tier is taken to have while error.code is set */
};

struct vm_pool {
	struct vm_source source;
	uint64_t limit;
	uint64_t used; /* every frame that exists, or is being created */
	uint64_t peak;
	struct vm_shortage shortage;
	struct vm_list free[VM_FRAME_SIZES];
	uint64_t free_bytes[VM_FRAME_SIZES];
	bool growing[VM_FRAME_SIZES]; /* frames of this size are being made ahead of need */
	/* Free but for the address of the page that left, to be unmapped when its work ends. */
	struct vm_list draining;
	uint64_t draining_bytes;
	struct vm_list doomed; /* half made or half destroyed */
};

struct vm_disk {
	struct vm_spill *spill; /* null with no disk tier */
	uint64_t limit;
	uint64_t used;
	uint64_t peak;
	struct vm_shortage shortage;
	struct vm_list queued; /* transfers whose host frame the GPU has not finished with */
	struct vm_list running;
};

enum vm_content {
	VM_STALE, /* no frame, or one that others' work may still touch */
	VM_BLANK, /* junk, which a lease may overwrite once the frame's `filled` has passed */
	VM_VALID,
};

/* The sums that vm_page_settle() keeps, in bytes. */
enum vm_tally {
	VM_WRITTEN,
	VM_PROMISED, /* counts against the capacity: written or held */
	VM_HELD,     /* pinned or kept */
	VM_KEPT,
	VM_UNPLACED, /* held, with no frame yet */
	VM_EVICTED,
	VM_ON_DISK_ONLY,
	VM_TALLIES,
};

struct vm_page {
	struct vm_region *region;
	CUdeviceptr address;
	uint32_t size;
	enum vm_content content;

	struct vm_frame *frame;  /* owned */
	struct vm_frame *mapped; /* behind the address, owned or not: the page's home */
	struct vm_frame *host;
	struct vm_slot *slots;
	struct vm_transfer *transfer;

	uint32_t pins;     /* leases that name it, granted or not */
	uint32_t fetchers; /* of those not yet granted, how many need its bytes */
	bool written;
	bool kept;
	bool busy;
	bool accessible; /* the mapping is complete */
	bool parked;     /* moved out by advice, so no prediction brings it back */
	bool hinted;     /* `queue` is on the hints, not the demands */
	uint8_t loads;   /* saturates */
	uint8_t tallied;

	struct vm_entry on_device;
	struct vm_entry on_host;
	uint64_t last_lease;
	uint64_t hint_expiry;
	uint64_t wanted_in; /* the mover's round in which it was among the next to load */
	uint64_t seen_by;   /* the last gathering of pages to meet it, and its place there */
	size_t seen_at;

	struct vm_list in_region;
	struct vm_list queue;
	struct vm_list as_alias;
	struct vm_list as_hollow;
	struct vm_list as_host_double;
	struct vm_list as_disk_double;
};

struct vm_region {
	CUdeviceptr base;
	uint64_t size;
	uint64_t large_bytes; /* large pages come first, and small ones make up the rest */
	unsigned int flags;
	struct vm_page **pages; /* each made at its first use */
	struct vm_list made;
	struct vm_list link; /* on vmem.leaving */
	size_t users;        /* leases and calls that hold on to it */
	bool closing;
};

struct vm_claim {
	struct vm_page *page;
	bool write;
	bool fetch; /* false if every byte will be overwritten */
};

struct vmem_lease {
	struct vmem *vm;
	struct vm_list link; /* on vmem.leases from its admission */
	struct vm_list as_loading;
	pthread_t thread;
	CUstream stream;
	struct vm_fence *fence;
	struct vm_error *failure; /* its caller's, until it is granted */
	uint64_t unfetched_bytes;
	void (*ended)(void *arg);
	void *ended_arg;
	size_t count;
	struct vm_claim claims[];
};

/* A copy stream, whose copies share a fence until something has to wait for them. */
struct vm_lane {
	CUstream stream;
	unsigned long long id;
	struct vm_fence *open;
	uint64_t open_bytes;
	struct vm_fence *awaited[4]; /* its latest waits, which need no repeating */
	unsigned int next_awaited;
};

struct vmem {
	pthread_mutex_t lock;
	pthread_cond_t changed; /* callers wait here */
	struct vm_gpu gpu;
	struct vm_limits limits;
	uint64_t capacity;
	uint32_t large_page;
	unsigned int fork_generation;
	bool validating;
	struct vm_error broken; /* why the books can no longer be trusted */
	struct vm_list in_process;

	struct vm_region **regions; /* by address */
	size_t region_count;
	size_t region_room;
	struct vm_list leaving; /* regions that have left the table, and still have pages */
	uint64_t pages_made;
	uint64_t gatherings;
	uint64_t tally[VM_TALLIES];

	struct vm_list leases;
	struct vm_list loading;  /* leases whose callers wait for the mover */
	struct vm_list entrants; /* callers that wait for others' releases */
	uint64_t unpinnings;
	uint64_t unfetched_bytes; /* old copies that loading leases will overwrite */
	unsigned int busy_waiters;

	struct vm_pool device;
	struct vm_pool host;
	struct vm_disk disk;
	struct vm_fences fences;
	struct vm_lane in;
	struct vm_lane out;

	/* Room that can be had without moving a byte. */
	struct vm_list hollow;       /* unheld pages whose device frames hold nothing of value */
	struct vm_list host_doubles; /* in RAM, and on the device too */
	struct vm_list disk_doubles; /* on the disk, and higher up too */

	struct vm_history *history;
	struct vm_forecast forecast;
	struct vm_level device_level;
	struct vm_level host_level;
	uint64_t clock;          /* bytes leased */
	uint64_t loaded_bytes;   /* that have entered device frames */
	uint64_t pressure_until; /* by the clock: pages are being evicted for want of room */
	bool host_pressure;
	uint64_t disk_window; /* bytes read ahead, and as many written behind */

	struct vm_list demands; /* pages that callers wait for */
	struct vm_list hints;
	uint64_t hint_bytes;
	struct vm_list orders;

	struct vm_mover {
		pthread_t thread;
		pthread_cond_t wake;
		bool running;
		bool stopping;
		bool woken;
		bool polling;                  /* it waits for the GPU, which wakes nobody */
		const struct vm_page *serving; /* whose host frame it must not take */
		struct vm_frame *in_hand;      /* a host frame that it is copying into */
		uint64_t cautious_until;       /* in ns: guesses pause after one has failed */
	} mover;

	struct vmem_moved_bytes moved;
	uint64_t lease_count;
	uint64_t stalls;
	uint64_t stall_ns;
	uint64_t map_calls;
};

static inline bool vm_page_held(const struct vm_page *page)
{
	return page->pins || page->kept;
}

static inline bool vm_page_evicted(const struct vm_page *page)
{
	return page->written && page->content != VM_VALID;
}

static inline bool vm_page_dirty(const struct vm_page *page)
{
	return page->written && page->content == VM_VALID && !page->host && !page->slots;
}

static inline bool vm_page_aliased(const struct vm_page *page)
{
	return page->region->flags & VMEM_RESERVE_ALIAS;
}

/* open.c */

/* Takes the lock, unless the handle is unusable. */
int vm_enter(struct vmem *vm);
void vm_leave(struct vmem *vm);

/* Fails every call from now on with this thread's sentence, and yields -EIO. */
int vm_break(struct vmem *vm);

/* Everything below needs the lock. */

/* region.c */

/* The region that holds @address, or null. */
struct vm_region *vm_region_at(const struct vmem *vm, CUdeviceptr address);

/* The region that holds a whole range, or -EINVAL; @what names the range. */
int vm_region_of(const struct vmem *vm, const char *what, const void *addr, size_t size,
		 struct vm_region **region);

size_t vm_region_index(const struct vmem *vm, const struct vm_region *region, CUdeviceptr address);
int vm_region_page(struct vmem *vm, struct vm_region *region, size_t index, struct vm_page **page);

/* Its pages must have been unmapped, and have no memory. */
void vm_region_free(struct vm_region *region);

/* page.c */

/* Brings the sums, lists and levels up to date. Follows every change to a page. */
void vm_page_settle(struct vmem *vm, struct vm_page *page);
unsigned int vm_page_tallies(const struct vm_page *page);

/* Each gives a copy's memory back, and takes it on trust that the copy is not the last. */
void vm_page_drop_frame(struct vmem *vm, struct vm_page *page);
void vm_page_drop_host(struct vmem *vm, struct vm_page *page);
void vm_page_drop_slots(struct vmem *vm, struct vm_page *page);

/* The device's copy is about to change, and becomes the only one. */
void vm_page_mark_dirty(struct vmem *vm, struct vm_page *page);
void vm_page_discard(struct vmem *vm, struct vm_page *page);

void vm_page_demand(struct vmem *vm, struct vm_page *page);
void vm_page_unqueue(struct vmem *vm, struct vm_page *page);

/* Hands this thread's failure to every caller that waits for the page. */
void vm_page_fail(struct vmem *vm, struct vm_page *page, int err);

/* validate.c */

int vm_validate(struct vmem *vm);

/* Breaks the pager at the first violation, if VMEM_VALIDATE is on. */
void vm_validate_step(struct vmem *vm);

#endif
