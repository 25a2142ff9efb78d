# Turns policies/*.yaml and profiles/*.yaml into C initialisers, so that they need no installed file.
SHIPPED := $(BUILD)/policies.inc $(BUILD)/profiles.inc

# The directory is a prerequisite so that removing a file is noticed.
$(SHIPPED): $(BUILD)/%.inc: % $(wildcard policies/*.yaml profiles/*.yaml) mk/shipped.mk
	@mkdir -p $(@D)
	for file in $(sort $(filter $*/%,$^)); do \
		printf '{"%s",\n' "$$(basename $$file .yaml)"; \
		sed 's/[\\"?]/\\&/g; s/.*/ "&\\n"/' $$file; \
		echo '},'; \
	done >$@

$(BUILD)/daemon/policy/shipped.o: $(SHIPPED)
