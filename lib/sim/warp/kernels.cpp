// SPDX-License-Identifier: MIT
/* The source of the KV caches' kernels, compiled for the CPU. Each registers itself. */
#include "kernels/all.cu" // NOLINT(bugprone-suspicious-include)
