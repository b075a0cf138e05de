// SPDX-License-Identifier: MIT
/* The kernels' own source, compiled for the CPU. Each registers itself. */
#include "kernels/all.cu" // NOLINT(bugprone-suspicious-include)
