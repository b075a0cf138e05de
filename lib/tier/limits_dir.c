// SPDX-License-Identifier: MIT
/* Where the spill file goes, and how much room there is. */
#include "tier/limits_dir.h"

#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/error.h"
#include "base/settings.h"
#include "tier/spill_file.h"

/* With less free than this, a later place that has more is the better one. */
#define ROOMY GIB

static const struct {
	const char *variable; /* whose value goes before `path` */
	const char *path;
} places[] = {
	{ "TMPDIR", "" },      { NULL, "/var/tmp" }, { "XDG_CACHE_HOME", "" },
	{ "HOME", "/.cache" }, { NULL, "/tmp" },     { "HOME", "" },
};

/* 0 if this process may make a file in @base followed by @rest, else a positive errno. */
static int inspect(const char *base, const char *rest, struct vm_spill_dir *dir)
{
	struct statfs filesystem;
	struct stat status;
	uint32_t type;

	*dir = (struct vm_spill_dir){ 0 };
	if (snprintf(dir->path, sizeof(dir->path), "%s%s", base, rest) >= (int)sizeof(dir->path))
		return ENAMETOOLONG;
	if (stat(dir->path, &status) || statfs(dir->path, &filesystem))
		return errno;
	if (!S_ISDIR(status.st_mode))
		return ENOTDIR;
	/* No AT_EACCESS: its system call is newer than some containers' filters. */
	if (access(dir->path, W_OK | X_OK))
		return errno;
	type = (uint32_t)filesystem.f_type;
	dir->in_ram = type == TMPFS_MAGIC || type == RAMFS_MAGIC || type == HUGETLBFS_MAGIC;
	dir->total = (uint64_t)filesystem.f_blocks * (uint64_t)filesystem.f_frsize;
	dir->free = (uint64_t)filesystem.f_bavail * (uint64_t)filesystem.f_frsize;
	return 0;
}

static int choose(struct vm_spill_dir *best)
{
	struct vm_spill_dir dir;

	*best = (struct vm_spill_dir){ 0 };
	for (size_t i = 0; i < ARRAY_SIZE(places) && best->free < ROOMY; i++) {
		const char *base = places[i].variable ? secure_getenv(places[i].variable) : "";

		if (!base || (places[i].variable && !*base))
			continue;
		if (!inspect(base, places[i].path, &dir) && !dir.in_ram && dir.free > best->free)
			*best = dir;
	}
	if (!best->free)
		return vm_fail(ENOENT,
			       "found no spill directory: TMPDIR, /var/tmp, the cache "
			       "directory, /tmp and HOME are each missing, read-only, full "
			       "or in RAM; set VMEM_SPILL_DIR (--spill-dir) to one on a disk");
	return 0;
}

int vm_spill_dir_find(const char *given, struct vm_spill_dir *dir, bool *chosen)
{
	const char *path = given && *given ? given : vm_setting_text(VM_SET_SPILL_DIR);
	int code;

	*chosen = !path;
	if (!path)
		return choose(dir);
	code = inspect(path, "", dir);
	return code ? vm_spill_dir_fail(path, code) : 0;
}
