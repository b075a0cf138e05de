// SPDX-License-Identifier: MIT
/* Descriptors, small files, and where the code itself lies. */
#include "base/file.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int vm_fd_above_stdio(int fd)
{
	int moved;

	if (fd < 0 || fd > STDERR_FILENO)
		return fd;
	moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	if (moved < 0)
		moved = -errno;
	close(fd);
	return moved;
}

ssize_t vm_read_text(int fd, char *text, size_t size)
{
	ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);

	if (fd >= 0)
		close(fd);
	text[length > 0 ? length - (text[length - 1] == '\n') : 0] = '\0';
	return length;
}

bool vm_directory_of(const void *address, char directory[PATH_MAX])
{
	struct link_map *map;
	Dl_info info;

	if (!dladdr1(address, &info, (void **)&map, RTLD_DL_LINKMAP) ||
	    !realpath(map->l_name[0] ? map->l_name : "/proc/self/exe", directory))
		return false;
	*strrchr(directory, '/') = '\0';
	return true;
}
