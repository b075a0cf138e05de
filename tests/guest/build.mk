# SPDX-License-Identifier: MIT
# What the library's tests and benchmark need in the module's guest.

guest-programs: $(BUILD)/tests/guest/client

$(BUILD)/tests/guest/client: $(BUILD)/tests/preload/client
	@mkdir -p $(@D)
	cp $< $@

.PHONY: bench-kmod

bench-kmod:
	@$(INSTALL_NEEDED) build guest
	@$(MAKE) $(QUIETLY) NVCC= all
	@echo 'This runs in a guest, $(if $(filter 1,$(KVM)),under KVM,on an emulated processor).'
	@for kernel in $(KERNELS); do \
		echo "Linux $$kernel"; \
		BUILD='$(BUILD)' $(QEMU)/run --kernel $$kernel --no-poison $(GUEST_FLAGS) \
			$(VMEM) bench module || exit; \
	done
