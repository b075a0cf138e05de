// SPDX-License-Identifier: MIT
/* The vmem command's start and end. */
#include <stdio.h>

#include "cli/command.h"

int main(int argc, char **argv)
{
	int status = command_dispatch(argc - 1, argv + 1);

	if (fflush(stdout) != 0 || ferror(stdout)) {
		vm_error_set("cannot write the output: %m");
		return command_failed();
	}
	return status;
}
