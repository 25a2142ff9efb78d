# The probe that `verify` copies into a sandbox. It is carried inside the postern binary.
$(BUILD)/probe.bin: $(wildcard cli/verify/probe/*)
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE -I. $(CPPFLAGS) -Os $(WARNINGS) -static -s -Wl,--gc-sections -o $@ \
		$(filter %.c,$^)

$(BUILD)/cli/verify/deliver.o: $(BUILD)/probe.bin
# At link time, the assembler would not find the file.
$(BUILD)/cli/verify/deliver.o: private override CFLAGS += -fno-lto -Wa,-I$(BUILD)
