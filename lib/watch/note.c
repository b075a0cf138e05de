// SPDX-License-Identifier: MIT
/* What a pager says on its board. tools/top/programs.c reads it. */
#include "watch/note.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/stats_json.h"
#include "base/util.h"

int vm_notes_init(struct vm_notes *notes, const struct vm_gpu *gpu)
{
	struct stat namespace;

	*notes = (struct vm_notes){ .ordinal = gpu->ordinal,
				    .pid = getpid(),
				    .opened_ns = vm_now_ns() };
	if (stat("/proc/self/ns/pid", &namespace) == 0)
		notes->pid_namespace = namespace.st_ino;
	for (size_t i = 0; i < VM_NOTE_WINDOW; i++)
		notes->past[i].time_ns = notes->opened_ns;
	return vm_device_uuid(gpu->cu, gpu->device, notes->uuid);
}

uint64_t vm_note_clock(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

unsigned int vm_note_write(struct vm_notes *notes, const struct vmem_stats *stats,
			   const struct vm_totals *now, char note[VM_NOTE_MAX])
{
	struct vm_totals last = notes->past[(notes->count + VM_NOTE_WINDOW - 1) % VM_NOTE_WINDOW];
	struct vm_totals *then = &notes->past[notes->count++ % VM_NOTE_WINDOW];
	char totals[VM_STATS_JSON_MAX];

	vm_stats_json(stats, totals);
	snprintf(note, VM_NOTE_MAX,
		 "{\"pid\": %d, \"pid_namespace\": %" PRIu64 ", \"posted_ns\": %" PRIu64
		 ", \"gpu\": %d, \"uuid\": \"%s\", \"open_ns\": %" PRIu64
		 ", \"stalled_ns\": %" PRIu64 ", \"recent\": {\"ns\": %" PRIu64
		 ", \"stalled_ns\": %" PRIu64 ", \"to_device\": %" PRIu64 ", \"to_host\": %" PRIu64
		 ", \"to_disk\": %" PRIu64 ", \"from_disk\": %" PRIu64 "}, \"stats\": %s}",
		 notes->pid, notes->pid_namespace, vm_note_clock(), notes->ordinal, notes->uuid,
		 now->time_ns - notes->opened_ns, now->stalled_ns, now->time_ns - then->time_ns,
		 now->stalled_ns - then->stalled_ns, now->moved.to_device - then->moved.to_device,
		 now->moved.to_host - then->moved.to_host, now->moved.to_disk - then->moved.to_disk,
		 now->moved.from_disk - then->moved.from_disk, totals);
	*then = *now;
	return 100 * (now->stalled_ns - last.stalled_ns) / vm_max(now->time_ns - last.time_ns, 1);
}
