/* SPDX-License-Identifier: MIT */
/* Runs a program as if the command were not there: same terminal, signals and end. */
#ifndef TOOLS_RUN_CHILD_H
#define TOOLS_RUN_CHILD_H

/* Waits for it to end, and gives its wait status. One that cannot start exits as in a shell. */
int child_run(char **command, int *status);

/* Dies of the same signal, or gives the exit status. */
int child_end_alike(int status);

#endif
