/* SPDX-License-Identifier: MIT */
/* The driver's entry points, for a program that links the simulator as others link libcuda. */
#ifndef TESTS_STRESS_LINKED_H
#define TESTS_STRESS_LINKED_H

#include "sim/abi.h"
#include "sim/entries.h"

#define LINKED(name, suffix, since, variant, needs, types) \
	CUresult cu##name##suffix SIM_PARAMETERS types;
SIM_ENTRIES(LINKED, SIM_SKIP)

#endif
