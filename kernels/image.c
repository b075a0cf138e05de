// SPDX-License-Identifier: MIT
/* The kernels' fatbin, whose path the build gives as FATBIN, or a placeholder with no nvcc. */
#include "kernels/image.h"

#ifdef FATBIN
#define CONTENTS ".incbin \"" FATBIN "\"\n"
const bool vm_kernel_image_is_real = true;
#else
#define CONTENTS ".asciz \"vmem was built without nvcc\"\n"
const bool vm_kernel_image_is_real = false;
#endif

/* cuobjdump looks in a section of this name. */
__asm__(".pushsection .nv_fatbin, \"a\"\n"
	".balign 64\n"
	".globl vm_kernel_image\n"
	".hidden vm_kernel_image\n"
	"vm_kernel_image:\n" CONTENTS ".popsection\n");
