// SPDX-License-Identifier: MIT
/* Another preloaded library, which chains with dlsym(RTLD_NEXT). */
#include <dlfcn.h>
#include <unistd.h>

/* Each copy of it adds 10,000,000 to the answer. */
__attribute__((visibility("default"))) pid_t getpgrp(void)
{
	pid_t (*next)(void) = dlsym(RTLD_NEXT, "getpgrp");

	return next() + 10000000;
}
