/* SPDX-License-Identifier: MIT */
/* The kernels, as cuModuleLoadData() takes them. */
#ifndef KERNELS_IMAGE_H
#define KERNELS_IMAGE_H

#include <stdbool.h>

extern const unsigned char vm_kernel_image[]; /* the KV caches' */
extern const unsigned char vm_codec_image[];  /* the pager's */
/* False in a build with no nvcc, whose images only the simulator accepts. */
extern const bool vm_kernel_image_is_real;

#endif
