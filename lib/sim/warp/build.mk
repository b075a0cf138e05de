# SPDX-License-Identifier: MIT
# The kernels on the CPU. This is C++ that needs no libstdc++, so the C compiler can link it.

WARP_OBJECTS := $(call objects,lib/sim/warp/*.cpp)
SIM_OBJECTS += $(WARP_OBJECTS)

# Lanes switch stacks, which a hardware shadow stack would not allow.
COMPILE_WARP = $(CXX) -std=gnu++17 -fno-exceptions -fno-rtti -fno-threadsafe-statics $(COMMON) \
	$(CPPFLAGS) $(CXXFLAGS) -fcf-protection=none $(EXTRA) -c $< -o $@

$(BUILD)/obj/%.cpp.o: %.cpp
	@mkdir -p $(@D)
	$(COMPILE_WARP)
