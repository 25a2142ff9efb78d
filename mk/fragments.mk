# Turns policies/*.yaml into C initialisers, so that `include: [github]` needs no installed file.
FRAGMENTS := $(sort $(wildcard policies/*.yaml))

# The directory is a prerequisite so that removing a fragment is noticed.
$(BUILD)/fragments.inc: $(FRAGMENTS) policies mk/fragments.mk
	@mkdir -p $(@D)
	for file in $(FRAGMENTS); do \
		printf '{"%s",\n' "$$(basename $$file .yaml)"; \
		sed 's/[\\"?]/\\&/g; s/.*/ "&\\n"/' $$file; \
		echo '},'; \
	done >$@

$(BUILD)/daemon/policy/file.o: $(BUILD)/fragments.inc
