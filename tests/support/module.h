/* SPDX-License-Identifier: MIT */
/* The module's sysfs files, for the tests that run in its guest. */
#ifndef TESTS_SUPPORT_MODULE_H
#define TESTS_SUPPORT_MODULE_H

#include <sys/types.h>

#include "support/pager.h"

/* @file is absolute, or under /sys/kernel/vmem. */
int64_t get(const char *file);
void put(const char *file, int64_t value);
void put_text(const char *file, const char *text);

/* The path of a file of the process's client, or of its GPU's pool; good until the next call. */
const char *client_file(pid_t pid, const char *name);
const char *pool_file(pid_t pid, const char *name);
size_t count_clients(void);

/* The number after @label in a file like /proc/meminfo. */
int64_t field_of(const char *file, const char *label);

/* Keeps a guest that runs slowly from being taken for a dead pager. */
void be_patient(void);

/* By the CPU: stores a version as queue_version() does; checks a word of it in every 4 KiB. */
void cpu_write(char *addr, size_t pages, unsigned int version);
bool cpu_finds(const char *addr, size_t pages, unsigned int version);

#endif
