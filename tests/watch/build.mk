# SPDX-License-Identifier: MIT
# What the scripts here run: a program to watch, and a stand-in for Nsight.

test-programs: $(BUILD)/tests/watch/subject $(BUILD)/tests/watch/libinjection.so

$(BUILD)/obj/tests/watch/injection.c.o: private EXTRA = $(NVTX_FLAGS)
$(BUILD)/tidy/tests/watch/injection.c.ok: private CPPFLAGS += $(NVTX_FLAGS)

$(BUILD)/tests/watch/libinjection.so: $(BUILD)/obj/tests/watch/injection.c.o
	@mkdir -p $(@D)
	$(CC) -shared $(LINK) $< -o $@
