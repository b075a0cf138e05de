// SPDX-License-Identifier: MIT
/* `careless HOW`: mishandles the failure of its second allocation, for the sweep to find. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "stress/linked.h"

static void *volatile kept;

static int mishandle(const char *how, CUcontext context)
{
	CUstream stream;

	if (strcmp(how, "crash") == 0)
		abort();
	if (strcmp(how, "silence") == 0)
		return 0;
	if (strcmp(how, "descriptor") == 0)
		open("/dev/null", O_RDONLY);
	if (strcmp(how, "file") == 0 && chdir(getenv("VMEM_SPILL_DIR") ?: "") == 0)
		close(creat("left", 0600));
	if (strcmp(how, "stream") == 0 && !cuCtxSetCurrent(context))
		cuStreamCreate(&stream, 0);
	if (strcmp(how, "heap") == 0)
		kept = NULL;
	fputs(strcmp(how, "vague") == 0 ? "error\n" : "out of memory\n", stderr);
	return 1;
}

int main(int argc, char **argv)
{
	CUcontext context = NULL;
	void *volatile second;
	int status = 0;

	if (argc != 2 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0))
		return 2;
	kept = malloc(1);
	second = calloc(1, 1);
	if (second)
		puts("done");
	else
		status = mishandle(argv[1], context);
	free(second);
	free(kept);
	cuDevicePrimaryCtxRelease_v2(0);
	return status;
}
