// SPDX-License-Identifier: MIT
/*
 * Lets the simulator map host memory under valgrind, which refuses the mremap() that gives shared
 * memory a second address. Preloaded, this puts such memory in a memfd, and maps that again.
 */
#include <stdarg.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define MOST_FILES 1024

static void *addresses[MOST_FILES]; /* by descriptor */

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
EXPORT void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	const int shared = MAP_SHARED | MAP_ANONYMOUS;

	if ((flags & shared) != shared)
		return (void *)syscall(SYS_mmap, address, size, protection, flags, fd, offset);
	fd = memfd_create("alias", MFD_CLOEXEC);
	if (fd < 0 || fd >= MOST_FILES || ftruncate(fd, (off_t)size) != 0)
		return MAP_FAILED;
	addresses[fd] = (void *)syscall(SYS_mmap, address, size, protection, flags & ~MAP_ANONYMOUS,
					fd, 0L);
	return addresses[fd];
}

EXPORT void *mremap(void *old, size_t old_size, size_t size, int flags, ...)
{
	va_list rest;
	void *address;

	va_start(rest, flags);
	/* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized) */
	address = flags & MREMAP_FIXED ? va_arg(rest, void *) : NULL;
	va_end(rest);
	for (int fd = MOST_FILES - 1; !old_size && address && fd >= 0; fd--)
		if (addresses[fd] == old)
			return mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
				    fd, 0);
	return (void *)syscall(SYS_mremap, old, old_size, size, flags, address);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
