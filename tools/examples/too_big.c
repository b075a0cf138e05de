// SPDX-License-Identifier: MIT
/*
 * A CUDA program that knows nothing of vmem, and wants a quarter more memory than its GPU has.
 * By itself it runs out; under `vmem run` it finishes.
 */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define BUFFERS_THAT_FIT 16
#define BUFFERS 20

/* It finds the driver at run time, so that it builds with no CUDA toolkit. */
#define CALL(name, types, ...) check(#name, ((int(*) types)find(#name))(__VA_ARGS__))

static void *find(const char *name)
{
	void *driver = dlopen("libcuda.so.1", RTLD_NOW);
	void *function = driver ? dlsym(driver, name) : NULL;

	if (!function) {
		fprintf(stderr, "too_big: %s\nWith no GPU, use `vmem run --sim`.\n", dlerror());
		exit(1);
	}
	return function;
}

static void check(const char *name, int result)
{
	int (*describe)(int, const char **) = find("cuGetErrorName");
	const char *error = NULL;

	if (!result)
		return;
	describe(result, &error);
	fprintf(stderr, "too_big: %s: %s\n", name, error ?: "an unknown error");
	exit(1);
}

int main(void)
{
	uint64_t buffers[BUFFERS];
	size_t total, words;
	void *context;
	uint32_t last;

	CALL(cuInit, (unsigned int), 0);
	CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, 0);
	CALL(cuCtxSetCurrent, (void *), context);
	CALL(cuDeviceTotalMem_v2, (size_t *, int), &total, 0);
	words = total / BUFFERS_THAT_FIT / sizeof(last);

	for (uint32_t i = 0; i < BUFFERS; i++) {
		CALL(cuMemAlloc_v2, (uint64_t *, size_t), &buffers[i], words * sizeof(last));
		CALL(cuMemsetD32_v2, (uint64_t, uint32_t, size_t), buffers[i], i + 1, words);
	}
	for (uint32_t i = 0; i < BUFFERS; i++) {
		CALL(cuMemcpyDtoH_v2, (void *, uint64_t, size_t), &last,
		     buffers[i] + (words - 1) * sizeof(last), sizeof(last));
		if (last != i + 1) {
			fprintf(stderr, "too_big: buffer %u ends with %u\n", i, last);
			return 1;
		}
	}
	printf("Filled %zu MiB on a GPU of %zu MiB.\n", BUFFERS * words * sizeof(last) >> 20,
	       total >> 20);
	return 0;
}
