# SPDX-License-Identifier: MIT
# The shim. It carries its own hidden copy of the pager, and so needs no other file of vmem.

LIBPRELOAD := $(BUILD)/lib/libvmem-preload.so
PRELOAD_OBJECTS := $(call objects,lib/preload/*.c)

all: $(LIBPRELOAD)

# A sanitizer calls dlsym() before it is ready for instrumented code.
$(BUILD)/obj/lib/preload/dlsym.c.o: private EXTRA = -fno-sanitize=all -fno-lto

# Hundreds of functions from a few macros: at its usual depth, the analyzer takes minutes over them.
$(BUILD)/tidy/lib/preload/wrappers.c.ok: private CPPFLAGS += \
	-Xclang -analyzer-config -Xclang max-nodes=3000

$(LIBPRELOAD): $(PRELOAD_OBJECTS) $(INTERNAL) lib/preload/preload.map
	@mkdir -p $(@D)
	$(CC) -shared $(LINK) -Wl,--version-script=lib/preload/preload.map,-Bsymbolic,-z,nodelete \
		$(PRELOAD_OBJECTS) $(INTERNAL) -Wl,--as-needed $(LIB_LIBS) -o $@

-include tests/preload/build.mk
