# SPDX-License-Identifier: MIT
# Finds NVIDIA's NVTX headers. Without them the library makes no NVTX ranges, and lacks nothing else.

NVTX_INCLUDE ?= $(patsubst %/nvtx3/nvToolsExt.h,%,$(firstword $(wildcard \
	$(addsuffix /nvtx3/nvToolsExt.h,$(CUDA_INCLUDE) /usr/local/cuda/include \
	$(if $(CONDA_PREFIX),$(CONDA_PREFIX)/include $(CONDA_PREFIX)/targets/*/include)))))
NVTX_FLAGS := $(addprefix -idirafter ,$(NVTX_INCLUDE))

$(BUILD)/obj/lib/watch/nvtx.c.o: private EXTRA = $(NVTX_FLAGS)
$(BUILD)/tidy/lib/watch/nvtx.c.ok: private CPPFLAGS += $(NVTX_FLAGS)

-include tests/watch/build.mk
