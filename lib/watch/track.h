/* SPDX-License-Identifier: MIT */
/* The rows of a timeline, and their names. */
#ifndef VM_WATCH_TRACK_H
#define VM_WATCH_TRACK_H

enum vm_track {
	VM_TRACK_LEASE,
	VM_TRACK_STALL,
	VM_TRACK_GATE,
	VM_TRACK_TO_DEVICE,
	VM_TRACK_TO_HOST,
	VM_TRACK_TO_DISK,
	VM_TRACK_FROM_DISK,
	/* Levels, where the others have spans. */
	VM_TRACK_USED,
	VM_TRACK_STALLED,
	VM_TRACKS,
};

#define VM_TRACK_VALUES 3

/* A row is called "GPU 0 " and its name. Values that it lacks are null. */
struct vm_track_text {
	const char *name;
	const char *values[VM_TRACK_VALUES]; /* of a level, or of a span's beginning */
	const char *results[VM_TRACK_VALUES];
};

extern const struct vm_track_text vm_tracks[VM_TRACKS];

#endif
