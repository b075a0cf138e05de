// SPDX-License-Identifier: MIT
/* The source of the pager's kernels, compiled for the CPU. Each registers itself. */
#include "kernels/codec/all.cu" // NOLINT(bugprone-suspicious-include)
