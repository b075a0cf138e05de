/* SPDX-License-Identifier: MIT */
/* A coded page, for the kernels and for the CPU's decoder. */
#ifndef KERNELS_CODEC_FORMAT_H
#define KERNELS_CODEC_FORMAT_H

#include "kernels/params.h"

enum { CODED_STRIPS = 16 };

#endif
