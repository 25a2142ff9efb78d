# Two static programs that are carried inside the postern binary: the probe that `verify` copies
# into a sandbox, and the launcher of the CNI plugin.
$(BUILD)/probe.bin: $(wildcard cli/verify/probe/*)
$(BUILD)/launcher.bin: cli/cni/launcher/main.c
$(BUILD)/probe.bin $(BUILD)/launcher.bin:
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE -I. $(CPPFLAGS) -Os $(WARNINGS) -static -s -Wl,--gc-sections -o $@ \
		$(filter %.c,$^)

$(BUILD)/cli/verify/deliver.o: $(BUILD)/probe.bin
$(BUILD)/cli/cni/binary.o: $(BUILD)/launcher.bin
# At link time, the assembler would not find the files.
$(BUILD)/cli/verify/deliver.o $(BUILD)/cli/cni/binary.o: private override CFLAGS += -fno-lto -Wa,-I$(BUILD)
