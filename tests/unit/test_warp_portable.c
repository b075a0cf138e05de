// SPDX-License-Identifier: MIT
/* The tests of the emulation again, linked with the fibers that other processors use. */
#include "unit/test_warp.c" // NOLINT(bugprone-suspicious-include)
