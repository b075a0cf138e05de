# SPDX-License-Identifier: MIT
# One program per tests/*/test_*.c. Unit tests link the library's objects; the others call the
# shared library, and take only the driver's table and the base helpers from the objects.

TEST_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/*/test_*.c))
TEST_SUPPORT := $(BUILD)/obj/support.a
TEST_LIBS := -lcmocka $(LIB_LIBS)

$(TEST_SUPPORT): $(call objects,tests/support/*.c)
	rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/tests/unit/%: $(BUILD)/obj/tests/unit/%.c.o $(TEST_SUPPORT) $(INTERNAL)
	@mkdir -p $(@D)
	$(CC) $(LINK) $(filter %.o,$^) $(filter %.a,$^) $(TEST_LIBS) -o $@

$(BUILD)/tests/%: $(BUILD)/obj/tests/%.c.o $(LIBVMEM) $(TEST_SUPPORT) $(INTERNAL)
	@mkdir -p $(@D)
	$(CC) $(LINK) -Wl,-rpath,'$$ORIGIN/../../lib' $(filter %.o,$^) $(TEST_SUPPORT) $(LIBVMEM) \
		$(INTERNAL) $(TEST_LIBS) -o $@
