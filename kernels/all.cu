// SPDX-License-Identifier: MIT
/* The KV caches' kernels, as one module for the GPU and one object for the simulator. */
#include "kernels/append.cu"
#include "kernels/attend.cu"
#include "kernels/compact.cu"
#include "kernels/encode.cu"
#include "kernels/merge.cu"
#include "kernels/ranges.cu"
#include "kernels/read.cu"
#include "kernels/sparse.cu"
