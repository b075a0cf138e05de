// SPDX-License-Identifier: MIT
/* The vmem command: picks a subcommand. */
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "cli/command.h"

static const struct command {
	const char *name;
	int (*run)(int argc, char **argv);
	const char *summary;
} commands[] = {
	{ "run", run_main, "run a CUDA program with more memory than its GPU has" },
	{ "replay", replay_main, "decode a request trace over a paged KV cache" },
	{ "bench", bench_main, "measure one part of vmem beside its baseline" },
	{ "top", top_main, "show how programs share GPU memory and pinned RAM" },
	{ "tune", tune_main, "set the limits by which they share it" },
};

static void print_help(FILE *out)
{
	fputs("Usage: vmem COMMAND [flags] [arguments]\n"
	      "\n"
	      "Fixed GPU addresses whose bytes move between GPU memory, RAM and a disk.\n"
	      "\n"
	      "Commands:\n",
	      out);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		fprintf(out, "  %-10s %s\n", commands[i].name, commands[i].summary);
	fputs("\n"
	      "Examples:\n"
	      "  vmem run -- python train.py\n"
	      "  vmem replay --requests 100 trace.csv\n"
	      "  vmem replay --help\n"
	      "  vmem bench paging --json\n"
	      "  vmem --version\n"
	      "\n"
	      "Exit status: 0 success, 1 failure, 2 bad arguments, 3 a wrong output.\n",
	      out);
}

static int dispatch(int argc, char **argv)
{
	const char *name = argv[0];

	if (strcmp(name, "help") == 0 && argc > 1) {
		argv[0] = argv[1];
		argv[1] = "--help";
		name = argv[0];
	}
	if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
		print_help(stdout);
		return STATUS_OK;
	}
	if (strcmp(name, "--version") == 0) {
		printf("vmem %s\n", VM_VERSION);
		return STATUS_OK;
	}
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (strcmp(name, commands[i].name) == 0)
			return commands[i].run(argc, argv);
	}
	if (name[0] == '-')
		vm_error_set("\"%.64s\" is not a command: flags come after the command", name);
	else
		vm_error_set("\"%.64s\" is not a command", name);
	return command_misused("");
}

int main(int argc, char **argv)
{
	int status;

	if (argc < 2) {
		print_help(stderr);
		return STATUS_USAGE;
	}
	status = dispatch(argc - 1, argv + 1);
	if (fflush(stdout) != 0 || ferror(stdout)) {
		vm_error_set("cannot write the output: %m");
		return command_failed();
	}
	return status;
}
