// SPDX-License-Identifier: MIT
/* Threads of the library, which stay out of the program's way. */
#include "base/thread.h"

#include <signal.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"

int vm_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg)
{
	sigset_t all, before;
	int err;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	err = pthread_create(thread, NULL, run, arg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (err)
		return vm_fail(err, "cannot start the thread %s (%s): see ulimit -u and ulimit -v",
			       name, strerror(err));
	pthread_setname_np(*thread, name);
	return 0;
}

void vm_cond_init(pthread_cond_t *cond)
{
	pthread_condattr_t attr;

	pthread_condattr_init(&attr);
	pthread_condattr_setclock(&attr, CLOCK_MONOTONIC);
	pthread_cond_init(cond, &attr);
	pthread_condattr_destroy(&attr);
}

void vm_cond_wait_ns(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t ns)
{
	uint64_t end = vm_now_ns() + ns;
	struct timespec until = { (time_t)(end / 1000000000), (long)(end % 1000000000) };

	pthread_cond_timedwait(cond, mutex, &until);
}
