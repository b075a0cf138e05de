# SPDX-License-Identifier: MIT
# What the targets that work from a clean clone share. Each installs its packages first, and only
# then builds, in a second make that uses every core unless the caller chose a number of jobs.

JOBS ?= $(shell nproc)
INSTALL_NEEDED = CC='$(CC)' CXX='$(CXX)' CPPFLAGS='$(CPPFLAGS)' tools/setup/packages.sh
QUIETLY = --no-print-directory $(if $(V),,-s) $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))
FIND_GPU := $(BUILD)/setup/find-gpu

$(FIND_GPU): $(call objects,tools/setup/find_gpu.c lib/driver/*.c lib/base/*.c)
	@mkdir -p $(@D)
	$(CC) $(LINK) $^ -ldl -o $@

.PHONY: need-gpu
need-gpu: $(FIND_GPU)
	@$(FIND_GPU) >/dev/null || { echo 'This needs an NVIDIA GPU and its driver;' \
		'`make test` runs on the simulator.' >&2; exit 1; }
	@[ -n '$(NVCC)' ] || { echo 'The GPU kernels need nvcc: install the CUDA toolkit,' \
		'or set NVCC to its path.' >&2; exit 1; }
