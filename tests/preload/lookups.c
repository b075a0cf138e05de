// SPDX-License-Identifier: MIT
/*
 * Under the shim, asks a real libcuda for each lookup on the standard input, as the CUDA runtime
 * does. Prints the symbol that the driver alone gives, and whether that came back wrapped.
 */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef int resolver(const char *name, void **address, int version, uint64_t flags, int *status);

/* Whether @ours is the shim's export of the driver's symbol at @theirs. */
static const char *judge(void *ours, void *theirs, const char *symbol)
{
	Dl_info info;

	if (ours == theirs)
		return "untouched";
	if (ours && theirs && dladdr(ours, &info) && strstr(info.dli_fname, "libvmem-preload") &&
	    info.dli_sname && strcmp(info.dli_sname, symbol) == 0)
		return "wrapped";
	return "WRONG";
}

int main(void)
{
	void *(*plain_dlsym)(void *, const char *) = dlsym(dlopen("libc.so.6", RTLD_NOW), "dlsym");
	void *libcuda = dlopen("libcuda.so.1", RTLD_NOW);
	resolver *ours, *theirs;
	char line[256];

	if (!libcuda || !plain_dlsym)
		return 1;
	ours = dlsym(libcuda, "cuGetProcAddress_v2");
	theirs = plain_dlsym(libcuda, "cuGetProcAddress_v2");
	while (fgets(line, sizeof(line), stdin)) {
		char *rest = line + strcspn(line, " ");
		void *wrapped = NULL, *real = NULL;
		int version, statuses[2] = { 0 };
		const char *verdict;
		Dl_info info = { 0 };
		uint64_t flags;

		*rest++ = '\0';
		version = (int)strtol(rest, &rest, 10);
		flags = strtoull(rest, &rest, 10);
		if (ours(line, &wrapped, version, flags, &statuses[0]) !=
			    theirs(line, &real, version, flags, &statuses[1]) ||
		    statuses[0] != statuses[1] ||
		    (real && (!dladdr(real, &info) || !info.dli_sname))) {
			printf("%s WRONG\n", line);
			continue;
		}
		verdict = judge(wrapped, real, info.dli_sname);
		if (real && dlsym(libcuda, info.dli_sname) != wrapped)
			verdict = "WRONG";
		printf("%s %s\n", real ? info.dli_sname : "-", verdict);
	}
	return 0;
}
