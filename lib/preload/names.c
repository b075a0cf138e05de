// SPDX-License-Identifier: MIT
/* Lists of names, what copies name, and the rules that give a pointer its length. */
#include "preload/names.h"

#include <stdlib.h>
#include <string.h>

#define LONGEST_RUN 256 /* of mappings that one pointer names */
#define RECENT 64       /* names among which a repeat is looked for */

void shim_names_init(struct shim_names *names)
{
	memset(names, 0, offsetof(struct shim_names, few));
	names->list = names->few;
	names->room = SHIM_FEW_NAMES;
}

void shim_names_free(struct shim_names *names)
{
	if (names->list != names->few)
		free(names->list);
}

static void append(struct shim_names *names, struct shim_name name)
{
	if (names->count == names->room) {
		struct shim_name *list = reallocarray(NULL, 2 * names->room, sizeof(*list));

		if (!list) {
			names->partial = true;
			return;
		}
		memcpy(list, names->list, names->count * sizeof(*list));
		shim_names_free(names);
		names->list = list;
		names->room *= 2;
	}
	names->list[names->count++] = name;
}

void shim_names_add(struct shim_names *names, uint64_t address, uint64_t size, uint32_t access)
{
	if (shim_books_may_hold(address))
		append(names,
		       (struct shim_name){ .address = address, .size = size, .access = access });
}

/* Adds the part of [@from, @end) that lies in @allocation. */
static void emit(struct shim_names *names, const struct shim_allocation *allocation,
		 struct shim_name name, uint64_t from, uint64_t end)
{
	name.address = vm_max(name.address, allocation->range.start);
	name.device = allocation->device;
	name.id = allocation->id;
	name.offset = name.address - allocation->range.start;
	name.range = (struct shim_range){ vm_max(from, allocation->range.start),
					  vm_min(end, allocation->range.end) };
	for (size_t i = names->count - vm_min(names->count, RECENT); i < names->count; i++)
		if (names->list[i].range.start == name.range.start &&
		    names->list[i].range.end == name.range.end &&
		    names->list[i].address == name.address && names->list[i].access == name.access)
			return;
	append(names, name);
}

/*
 * A pointer has no length, so it names its whole allocation, or the upload that it lies in. Over a
 * program's own mappings a tensor may run on: it is taken to end where another has been seen.
 */
static void resolve_pointer(struct shim_names *names, struct shim_allocation *allocation,
			    struct shim_name name)
{
	const struct shim_range *upload = shim_books_uploaded(allocation, name.address);

	if (upload && !allocation->handle) {
		emit(names, allocation, name, upload->start, upload->end);
		return;
	}
	emit(names, allocation, name, 0, UINT64_MAX);
	allocation->pointed = true;
	for (int run = 0; allocation->handle; run++) {
		allocation = shim_books_at(allocation->range.end);
		if (!shim_is_paged(allocation) || !allocation->handle)
			break;
		emit(names, allocation, name, 0, UINT64_MAX);
		if (allocation->pointed || run == LONGEST_RUN) {
			names->partial = true;
			break;
		}
	}
}

static void resolve_range(struct shim_names *names, struct shim_allocation *allocation,
			  struct shim_name name)
{
	uint64_t end = name.address + vm_min(name.size, UINT64_MAX - name.address);

	while (shim_is_paged(allocation)) {
		emit(names, allocation, name, name.address, end);
		if (names->upload && !allocation->handle)
			shim_books_upload(allocation, (struct shim_range){
							      name.address,
							      vm_min(end, allocation->range.end) });
		if (!allocation->handle || allocation->range.end >= end)
			break;
		allocation = shim_books_at(allocation->range.end);
		if (allocation && !allocation->handle)
			break;
	}
}

void shim_names_resolve(struct shim_names *names)
{
	struct shim_names raw = *names;

	if (raw.list == names->few)
		raw.list = raw.few;
	names->list = names->few;
	names->room = SHIM_FEW_NAMES;
	names->count = 0;
	shim_lock();
	for (size_t i = 0; i < raw.count; i++)
		if (raw.list[i].access == VMEM_READ && shim_books_at(raw.list[i].address))
			names->upload = false;
	for (size_t i = 0; i < raw.count; i++) {
		struct shim_allocation *allocation = shim_books_at(raw.list[i].address);

		if (shim_is_paged(allocation))
			(raw.list[i].size ? resolve_range : resolve_pointer)(names, allocation,
									     raw.list[i]);
	}
	shim_unlock();
	shim_names_free(&raw);
}

void shim_name_copy(struct shim_names *names, uint64_t to, uint64_t from, uint64_t size)
{
	if (!size)
		return;
	shim_names_add(names, from, size, VMEM_READ);
	shim_names_add(names, to, size, VMEM_WRITE);
	names->upload = from != 0;
}

void shim_name_batch(struct shim_names *names, const CUdeviceptr *to, const CUdeviceptr *from,
		     const size_t *sizes, size_t count)
{
	for (size_t i = 0; to && from && sizes && i < count; i++)
		shim_name_copy(names, to[i], from[i], sizes[i]);
}

void shim_name_rows(struct shim_names *names, uint64_t to, size_t pitch, size_t width,
		    size_t height)
{
	if (width && height)
		shim_names_add(names, to, (height - 1) * pitch + width, VMEM_WRITE);
}

/* One end of a copy, from its first byte to its last. */
#define NAME_BOX(end, access)                                                                   \
	if (copy->end##MemoryType == CU_MEMORYTYPE_DEVICE ||                                    \
	    copy->end##MemoryType == CU_MEMORYTYPE_UNIFIED)                                     \
	shim_names_add(                                                                         \
		names,                                                                          \
		copy->end##Device + copy->end##XInBytes +                                       \
			(copy->end##Z * copy->end##Height + copy->end##Y) * copy->end##Pitch,   \
		((copy->Depth - 1) * copy->end##Height + copy->Height - 1) * copy->end##Pitch + \
			copy->WidthInBytes,                                                     \
		access)

void shim_name_copy_3d(struct shim_names *names, const CUDA_MEMCPY3D *copy)
{
	if (!copy || !copy->WidthInBytes || !copy->Height || !copy->Depth)
		return;
	NAME_BOX(src, VMEM_READ);
	NAME_BOX(dst, VMEM_WRITE);
}

#define SAME(member) .member = copy->member
#define SAME_END(end)                                                                \
	SAME(end##XInBytes), SAME(end##Y), SAME(end##MemoryType), SAME(end##Device), \
		SAME(end##Pitch)

void shim_name_copy_2d(struct shim_names *names, const CUDA_MEMCPY2D *copy)
{
	if (copy)
		shim_name_copy_3d(names,
				  &(CUDA_MEMCPY3D){ SAME_END(src), SAME_END(dst),
						    SAME(WidthInBytes), SAME(Height), .Depth = 1 });
}
