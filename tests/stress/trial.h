/* SPDX-License-Identifier: MIT */
/* One run of a program under the injector: starting it, waiting for it, and finding its leaks. */
#ifndef TESTS_STRESS_TRIAL_H
#define TESTS_STRESS_TRIAL_H

#include <limits.h>
#include <sys/types.h>

#include "stress/plan.h"

/* How much longer than it should a program may run, on a machine that may be very busy. */
#define TRIAL_PATIENCE_NS ((uint64_t)90 * 1000000000)

/* Exit statuses, as the command's. */
#define TRIAL_ERROR 1
#define TRIAL_WRONG_BYTE 3

struct trial {
	struct plan *plan;
	int plan_fd, output_fd;
	char spill_dir[PATH_MAX];
	pid_t pid; /* 0 unless it runs */
	uint64_t deadline;
	int kept_descriptors; /* that it may hold until it exits */
	bool hung;
	int status;         /* from waitpid() */
	char output[65536]; /* both streams, once it has ended */
	char verdict[256];
};

/* These end the process if the machine refuses. The directory is under $VMEM_SPILL_DIR or $BUILD.
 */
void trial_open(struct trial *trial);
void trial_close(struct trial *trial);

/* Leaves a plan that fails nothing. */
void trial_reset(struct trial *trial);

/*
 * @command may start with NAME=VALUE words. The injector goes ahead of their LD_PRELOAD, and
 * STRIPED=1 lists the spill directory twice.
 */
void trial_start(struct trial *trial, char *const *command, uint64_t expected_ns);

/* True if it has ended within @wait_ms. Past its deadline it is killed, as hung. */
bool trial_ended(struct trial *trial, int wait_ms);

/* Each gives NULL, or a sentence. This finds a hang, a crash, a wrong byte, or a faulted kernel. */
const char *trial_harm(struct trial *trial);

const char *trial_files_left(struct trial *trial);
const char *trial_driver_leaks(struct trial *trial);

/* A site may keep one block for the process's life, unless @may_keep is given and says no. */
const char *trial_process_leaks(struct trial *trial, bool (*may_keep)(const struct site *site));

#endif
