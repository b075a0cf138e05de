# SPDX-License-Identifier: MIT
# The kernels: two fatbins that libvmem embeds, and the same source compiled for the simulator.
#
#   CUDA_ARCHS="90 120"   machine code for these GPUs only; others compile the PTX when they load it

# A GPU also runs the code of earlier ones with its major version.
CUDA_ARCHS ?= $(filter 75 80 90 100 120,$(subst sm_,,$(shell $(NVCC) --list-gpu-code)))
NVCCFLAGS ?= -O3 -lineinfo

# The sanitizers' builds share them, unless the caller has chosen a directory.
FATBIN := $(if $(filter file,$(origin BUILD)),build,$(BUILD))/kernels/vmem.fatbin
CODEC_FATBIN := $(dir $(FATBIN))codec.fatbin
KERNEL_IMAGE := $(call objects,kernels/image.c)
LIB_OBJECTS += $(KERNEL_IMAGE)

# A file that changes when the text $(1) does, so that what depends on a variable is rebuilt.
remember = @mkdir -p $(@D); echo '$(1)' | cmp -s - $@ || echo '$(1)' > $@
.PHONY: always

$(KERNEL_IMAGE): $(BUILD)/obj/kernels/nvcc
$(BUILD)/obj/kernels/nvcc: always
	$(call remember,$(NVCC))

ifneq ($(NVCC),)
$(KERNEL_IMAGE): $(FATBIN) $(CODEC_FATBIN)
$(KERNEL_IMAGE): private EXTRA = -DFATBINS='"$(dir $(FATBIN))"'

# Everything from Ampere on is assembled from one PTX, which saves most of the compiler's time.
GENCODE = -gencode=arch=compute_75,code=$(if $(filter 75,$(CUDA_ARCHS)),sm,compute)_75 \
	$(foreach code,compute_80 $(addprefix sm_,$(filter-out 75,$(CUDA_ARCHS))),\
		-gencode=arch=compute_80,code=$(code))

$(FATBIN).flags: always
	$(call remember,$(NVCC) $(NVCCFLAGS) $(GENCODE))

COMPILE_FATBIN = $(NVCC) -fatbin -std=c++17 -I. $(NVCCFLAGS) $(if $(WERROR),-Werror=all-warnings) \
	$(GENCODE) --threads=0 -Xfatbin=-compress-all $< -o $@
FATBIN_NEEDS := $(filter-out kernels/image.h,$(wildcard kernels/*.h)) $(FATBIN).flags

# Asking for this one builds both.
$(FATBIN): kernels/all.cu $(wildcard kernels/*.cu) $(FATBIN_NEEDS) | $(CODEC_FATBIN)
	$(COMPILE_FATBIN)

$(CODEC_FATBIN): kernels/codec/all.cu $(wildcard kernels/codec/*) $(FATBIN_NEEDS)
	$(COMPILE_FATBIN)
else
$(FATBIN): always
	$(error The GPU kernels need nvcc: install the CUDA toolkit, or set NVCC to its path)
endif

include lib/sim/warp/build.mk
