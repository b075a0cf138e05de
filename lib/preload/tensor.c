// SPDX-License-Identifier: MIT
/* Tells tensors from the chunks that they were uploaded in, and from the memory left beside them.
 */
#include "preload/tensor.h"

#include <stdlib.h>

#define SMALL_PART 32 /* of the device: an allocation that costs a lease little, whole */
#define HEAD_SLACK 64 /* a loader that aligns its reads has a first chunk short by this part */
#define PADDING 4096  /* of a gap after an upload: quantised rows are read in whole blocks */

/* An upload that a launch has pointed into. */
struct sighting {
	uint64_t start;
	bool at_start;
	uint64_t revision; /* of the allocation, when `run` was found: it may have many chunks */
	struct vm_extent run;
};

bool shim_is_loaded(const struct shim_allocation *allocation)
{
	return !allocation->reloaded && vm_uploads_fill(&allocation->uploads, allocation->range);
}

/* A framework reuses such blocks for other tensors. */
static bool is_small(const struct shim_allocation *allocation)
{
	const struct shim_device *device = allocation->device;

	return shim_size_of(allocation) <= vm_max(device->large_page, device->limit / SMALL_PART);
}

static const struct vm_extent *upload_at(const struct shim_allocation *allocation, uint64_t address)
{
	return vm_uploads_named(&allocation->uploads, allocation->range, address);
}

static bool begins_a_tensor(const struct shim_allocation *allocation,
			    const struct vm_extent *upload)
{
	const struct sighting *sighting = shim_find_key(&allocation->sightings, upload->start);

	return sighting && sighting->at_start;
}

/*
 * A chunk is followed by another, or by a shorter tail. So are tensors of one size, but launches
 * point at each of those. It takes both pointers, since a view may happen to begin at a chunk.
 */
static bool may_be_one(const struct shim_allocation *allocation, const struct vm_extent *first,
		       const struct vm_extent *second)
{
	uint64_t size = first ? first->end - first->start : 0;

	return first && second && second->end - second->start <= size + size / HEAD_SLACK &&
	       !(begins_a_tensor(allocation, first) && begins_a_tensor(allocation, second));
}

static struct vm_extent run_around(const struct shim_allocation *allocation,
				   const struct vm_extent *upload)
{
	const struct vm_extent *first = upload, *last = upload, *next;

	while (next = upload_at(allocation, first->start - 1), may_be_one(allocation, next, first))
		first = next;
	while (next = upload_at(allocation, last->end), may_be_one(allocation, last, next))
		last = next;
	return (struct vm_extent){ first->start, last->end + (next ? 0 : PADDING) };
}

/* NULL if there is no RAM. */
static struct sighting *sighting_of(struct shim_allocation *allocation, uint64_t start)
{
	struct sighting *sighting = shim_find_key(&allocation->sightings, start);

	if (sighting)
		return sighting;
	sighting = calloc(1, sizeof(*sighting));
	if (!sighting)
		return NULL;
	sighting->start = start;
	if (tsearch(sighting, &allocation->sightings, shim_compare_keys))
		return sighting;
	free(sighting);
	return NULL;
}

static struct vm_extent sight(struct shim_allocation *allocation, const struct vm_extent *upload,
			      uint64_t address)
{
	struct sighting *sighting = sighting_of(allocation, upload->start);

	if (!sighting)
		return run_around(allocation, upload);
	if (address == upload->start && !sighting->at_start) {
		sighting->at_start = true;
		allocation->revision++;
	}
	if (sighting->revision != allocation->revision) {
		sighting->run = run_around(allocation, upload);
		sighting->revision = allocation->revision;
	}
	return sighting->run;
}

/*
 * What a model left over, the framework hands out for its other needs. An upload there is an input,
 * whose place a larger tensor may take; and so may be the last upload before it.
 */
static bool tensor_in_block(struct shim_allocation *allocation, uint64_t address,
			    struct vm_extent *tensor)
{
	const struct vm_extent *upload = upload_at(allocation, address);
	uint64_t rest = allocation->rest ?: allocation->uploads.end;

	if (address >= rest) {
		allocation->rest = rest;
		*tensor = (struct vm_extent){ upload ? vm_min(upload->start, rest) : rest, rest };
	} else if (upload) {
		*tensor = sight(allocation, upload, address);
	} else {
		return false;
	}
	if (tensor->end >= rest)
		tensor->end = allocation->range.end;
	return true;
}

bool shim_tensor_at(struct shim_allocation *allocation, uint64_t address, struct vm_extent *tensor)
{
	const struct vm_extent *upload;

	if (!shim_is_loaded(allocation))
		return false;
	if (!allocation->handle)
		return !is_small(allocation) && tensor_in_block(allocation, address, tensor);
	upload = upload_at(allocation, address);
	if (!upload)
		return false;
	*tensor = *upload;
	if (upload->end == allocation->range.end)
		tensor->end = vm_max(upload->end, allocation->upload_runs_to);
	return true;
}
