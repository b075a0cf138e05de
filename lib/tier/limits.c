// SPDX-License-Identifier: MIT
/* Each tier's limit and the spill directory: from the caller, the variables or the machine. */
#include "tier/limits.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/settings.h"
#include "base/size.h"
#include "tier/limits_dir.h"
#include "tier/limits_ram.h"
#include "tier/spill_file.h"
#include "tier/spill_slots.h"

#define LEAST (2 * VMEM_PAGE_SIZE)
/* A limit up to here may pass its file system's size, so that one setting suits many machines. */
#define PLAUSIBLE_DISK (16 * TIB)

/* What the user said about one limit. */
struct wish {
	uint64_t bytes;   /* from the config, or 0 */
	const char *text; /* else from the variable, or NULL */
	char name[64];    /* of the one that counts */
};

static struct wish wish_for(enum vm_setting_id id, const char *field, uint64_t bytes)
{
	const struct vm_setting *setting = &vm_settings[id];
	struct wish wish = { .bytes = bytes, .text = bytes ? NULL : vm_setting_text(id) };

	if (bytes)
		snprintf(wish.name, sizeof(wish.name), "vmem_config.%s", field);
	else
		snprintf(wish.name, sizeof(wish.name), "%s (--%s)", setting->variable,
			 setting->flag);
	return wish;
}

static bool is_given(const struct wish *wish)
{
	return wish->bytes || wish->text;
}

static bool is_zero(const struct wish *wish)
{
	uint64_t bytes;

	return wish->text && !vm_size_parse(wish->name, wish->text, VM_SPILL_MAX, &bytes) && !bytes;
}

/* A percentage is of @total. The result lies between LEAST and @most, which @what describes. */
static int grant(const struct wish *wish, uint64_t total, uint64_t most, const char *what,
		 uint64_t *limit)
{
	uint64_t bytes = wish->bytes;
	int err = wish->text ? vm_size_parse(wish->name, wish->text, total, &bytes) : 0;

	if (err)
		return err;
	if (bytes < LEAST)
		return vm_fail(EINVAL, "%s: %s is too small: the least is %s", wish->name,
			       VM_SIZE(bytes), VM_SIZE(LEAST));
	if (bytes > most)
		return vm_fail(EINVAL, "%s: %s is more than %s (%s)", wish->name, VM_SIZE(bytes),
			       what, VM_SIZE(most));
	*limit = vm_round_down(bytes, VMEM_PAGE_SIZE);
	return 0;
}

/* This GPU's share of half of @bytes. */
static uint64_t share_of(uint64_t bytes, const struct vm_machine *machine)
{
	return vm_round_down(bytes / 2 / vm_max(machine->gpus, 1), VMEM_PAGE_SIZE);
}

static int resolve_device(const struct vmem_config *config, const struct vm_machine *machine,
			  struct vm_limits *limits)
{
	struct wish wish = wish_for(VM_SET_DEVICE_LIMIT, "device_limit", config->device_limit);

	if (is_given(&wish))
		return grant(&wish, machine->device_total, machine->device_total,
			     "the GPU's memory", &limits->device);
	limits->device = vm_round_down(machine->device_free * 9 / 10, VMEM_PAGE_SIZE);
	if (limits->device < LEAST)
		return vm_fail(ENOMEM, "the GPU has only %s free: end a program that uses it",
			       VM_SIZE(machine->device_free));
	return 0;
}

static int resolve_host(const struct vmem_config *config, const struct vm_machine *machine,
			struct vm_limits *limits)
{
	struct wish wish = wish_for(VM_SET_HOST_LIMIT, "host_limit", config->host_limit);
	struct vm_ram ram;
	uint64_t mappable;

	if (is_zero(&wish))
		return 0;
	ram = vm_ram_measure(machine->root ? machine->root : "");
	if (is_given(&wish))
		return grant(&wish, ram.total, ram.total,
			     ram.cgroup ? "the RAM that the cgroup allows" : "the machine's RAM",
			     &limits->host);
	/* A host frame is a mapping, and one process may open every GPU. */
	mappable = ram.mappings * VMEM_PAGE_SIZE;
	limits->host = vm_max(share_of(vm_min(ram.available, mappable), machine), LEAST);
	return 0;
}

static int default_disk(const struct vm_spill_dir *dir, bool chosen,
			const struct vm_machine *machine, uint64_t *limit)
{
	uint64_t share = vm_min(share_of(dir->free, machine), VM_SPILL_MAX);

	if (share >= LEAST)
		*limit = share;
	else if (!chosen)
		return vm_fail(ENOSPC,
			       "spill directory " VM_DIR " has only %s free: free some space "
			       "there, or set VMEM_DISK_LIMIT (--disk-limit)",
			       dir->path, VM_SIZE(dir->free));
	return 0;
}

static int resolve_disk(const struct vmem_config *config, const struct vm_machine *machine,
			struct vm_limits *limits)
{
	struct wish wish = wish_for(VM_SET_DISK_LIMIT, "disk_limit", config->disk_limit);
	struct vm_spill_dir dir;
	bool chosen;
	int err;

	if ((config->flags & VMEM_OPEN_NO_DISK) || is_zero(&wish))
		return 0;
	if (!limits->host && !is_given(&wish))
		return 0;
	if (!limits->host)
		return vm_fail(EINVAL,
			       "%s asks for a disk, but pages reach it through RAM, and "
			       "VMEM_HOST_LIMIT (--host-limit) is 0: make that at least %s",
			       wish.name, VM_SIZE(LEAST));
	err = vm_spill_dir_find(config->spill_dir, &dir, &chosen);
	if (err)
		return chosen && !is_given(&wish) ? 0 : err;
	if (is_given(&wish))
		err = grant(&wish, dir.total,
			    vm_min(vm_max(dir.total, PLAUSIBLE_DISK), VM_SPILL_MAX),
			    "the spill directory could hold", &limits->disk);
	else
		err = default_disk(&dir, chosen, machine, &limits->disk);
	if (limits->disk)
		memcpy(limits->spill_dir, dir.path, sizeof(limits->spill_dir));
	return err;
}

static int resolve_engine(enum vm_io_engine *engine)
{
	const char *text = vm_setting_text(VM_SET_IO_ENGINE);

	if (!text)
		return 0;
	if (strcmp(text, "io_uring") == 0)
		*engine = VM_IO_URING;
	else if (strcmp(text, "threads") == 0)
		*engine = VM_IO_THREADS;
	return vm_setting_check(VM_SET_IO_ENGINE, vm_settings[VM_SET_IO_ENGINE].variable, text);
}

int vm_limits_resolve(const struct vmem_config *config, const struct vm_machine *machine,
		      struct vm_limits *limits)
{
	static const struct vmem_config defaults;
	int err;

	if (!config)
		config = &defaults;
	*limits = (struct vm_limits){ .engine = VM_IO_AUTO };
	err = resolve_engine(&limits->engine);
	if (!err)
		err = resolve_device(config, machine, limits);
	if (!err)
		err = resolve_host(config, machine, limits);
	return err ? err : resolve_disk(config, machine, limits);
}

static const enum vm_setting_id tier_limits[] = { VM_SET_DEVICE_LIMIT, VM_SET_HOST_LIMIT,
						  VM_SET_DISK_LIMIT };

int vm_limits_check(void)
{
	uint64_t limit;
	int err = 0;

	for (size_t i = 0; i < ARRAY_SIZE(tier_limits) && !err; i++) {
		struct wish wish = wish_for(tier_limits[i], NULL, 0);

		if (wish.text && (tier_limits[i] == VM_SET_DEVICE_LIMIT || !is_zero(&wish)))
			err = grant(&wish, VM_SPILL_MAX, VM_SPILL_MAX, "vmem can manage", &limit);
	}
	return err;
}

bool vm_limits_blamed(const char *sentence)
{
	for (size_t i = 0; i < ARRAY_SIZE(tier_limits); i++) {
		struct wish wish = wish_for(tier_limits[i], NULL, 0);

		if (strncmp(sentence, wish.name, strlen(wish.name)) == 0)
			return true;
	}
	return false;
}
