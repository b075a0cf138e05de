// SPDX-License-Identifier: MIT
/* A program that never uses CUDA, and prints what it can see of itself. */
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

static int entries(const char *path)
{
	DIR *directory = opendir(path);
	int count = 0;

	while (directory && readdir(directory))
		count++;
	if (directory)
		closedir(directory);
	return count;
}

int main(void)
{
	printf("links %d\n", (getpgrp() - getpgid(0)) / 10000000);
	printf("default %d\n", dlsym(RTLD_DEFAULT, "cuMemAlloc_v2") || !dlerror());
	printf("next %d\n", dlsym(RTLD_NEXT, "cuLaunchKernel") || !dlerror());
	printf("own %d\n", dlsym(dlopen(NULL, RTLD_NOW), "cuMemFree_v2") || !dlerror());
	printf("found %d\n", dlsym(RTLD_DEFAULT, "cuserid") && !dlerror());
	printf("threads %d\nfiles %d\n", entries("/proc/self/task"), entries("/proc/self/fd"));
	return 0;
}
