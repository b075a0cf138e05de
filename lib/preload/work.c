// SPDX-License-Identifier: MIT
/* A launch or a copy on its way through the gate. While everything fits, a launch only passes. */
#include "preload/work.h"

#include "preload/gate.h"
#include "preload/record.h"

CUresult shim_work_begin(struct shim_work *work, CUstream stream, bool is_copy)
{
	CUresult result = shim_enter();

	work->stream = stream;
	work->inside = !result;
	work->overflowing = false;
	work->watched = false;
	if (result)
		return result;
	shim_for_each_device(device)
	{
		vm_note_busy(device->vm);
		work->overflowing |= vm_overflowing(device->vm);
	}
	/* Captured work does not run now: it is named when its graph is launched. */
	if ((!work->overflowing && !is_copy && !shim_recording) || shim_is_capturing(stream))
		return CUDA_SUCCESS;
	work->watched = true;
	work->sample = (struct shim_sample){ 0 };
	work->traced = (struct shim_timer){ 0 };
	shim_names_init(&work->names);
	return CUDA_SUCCESS;
}

CUresult shim_work_place(struct shim_work *work)
{
	CUresult result = CUDA_SUCCESS;

	if (work->names.count)
		shim_names_resolve(&work->names);
	if (work->overflowing && work->names.count)
		result = shim_place(work);
	if (!result && shim_recording && work->names.code)
		shim_timer_start(&work->traced, work->stream);
	return result;
}

void shim_work_end(struct shim_work *work, CUresult result)
{
	if (work->watched) {
		if (result) {
			shim_timer_drop(&work->traced);
			shim_timer_drop(&work->sample.timer);
		}
		shim_timer_stop(&work->traced, work->stream);
		shim_timer_stop(&work->sample.timer, work->stream);
		if (work->sample.timer.stop)
			shim_sample_keep(&work->sample);
		if (!result && shim_recording)
			shim_record_work(work->stream, &work->names, work->traced);
		else
			shim_timer_drop(&work->traced);
		shim_names_free(&work->names);
	}
	if (work->inside)
		shim_leave();
}

/* A transfer that overruns its allocation goes whole, for the driver to judge. */
static uint64_t same_backing(const struct shim_names *names, uint64_t address, uint64_t size)
{
	for (size_t i = 0; i < names->count; i++) {
		const struct shim_name *name = &names->list[i];
		struct vm_location location;

		if (address < name->range.start || address >= name->range.end)
			continue;
		if (vm_locate(name->device->vm, (void *)address,
			      vm_min(size, name->range.end - address), &location))
			break;
		if (address + location.bytes < name->range.end ||
		    (i + 1 < names->count && name[1].range.start == name->range.end))
			return vm_min(location.bytes, size);
	}
	return size;
}

size_t shim_work_piece(const struct shim_work *work, uint64_t to, uint64_t from, size_t count,
		       size_t width)
{
	uint64_t bytes;

	if (!work->watched || !work->overflowing || to % width || count > SIZE_MAX / width)
		return count;
	bytes = same_backing(&work->names, to, count * width);
	return same_backing(&work->names, from, bytes) / width;
}
