RUFF ?= ruff
JOBS ?= $(shell nproc)

LINT_SOURCES := $(CORE_SOURCES) $(CLI_SOURCES) $(wildcard cli/*/*/main.c) $(wildcard tests/*/*.c)
HEADERS := $(shell find cli daemon nft -name '*.h')
LINT_HEADERS := $(HEADERS) $(wildcard tests/*/*.h)
LINT_SCRIPTS := .ci/run $(filter-out %.txt,$(wildcard scripts/*)) \
	$(wildcard packaging/*/*.sh packaging/*/*.bash packaging/debian/p*inst packaging/debian/p*rm) \
	$(wildcard compose/*.sh k8s/*.sh tests/*/*.sh tests/*/*/*.sh)
TIDY_TARGETS := $(LINT_SOURCES:%=tidy/%)

.PHONY: lint lint-format lint-python lint-shell lint-gcc lint-clang lint-musl layers programs \
	$(TIDY_TARGETS)
lint:
	@$(MAKE) --no-print-directory --keep-going --output-sync -j$(JOBS) \
		lint-format lint-python lint-shell lint-gcc lint-clang lint-musl $(TIDY_TARGETS)

lint-format:
	@clang-format --dry-run --Werror $(LINT_SOURCES) $(LINT_HEADERS)

lint-python:
	$(RUFF) check
	$(RUFF) format --check
	$(PYTHON) -m mypy

lint-shell:
	shellcheck $(LINT_SCRIPTS)

# In directories of their own: objects that were built without -Werror would hide their warnings.
lint-gcc lint-clang: lint-%:
	@$(MAKE) --silent WERROR=1 CC=$* BUILD=$(BUILD)/$@ programs $(if $(filter gcc,$*),layers)
	scripts/check-hardening $(BUILD)/$@/postern

# musl has few of glibc's extensions, so this also finds most of what only a new glibc has.
lint-musl: $(BUILD)/policies.inc $(BUILD)/profiles.inc
	@musl-gcc $(PREPROCESS) $(WARNINGS) -Werror -fsyntax-only -idirafter /usr/include \
		-idirafter /usr/include/$(shell $(CC) -dumpmachine) $(CORE_SOURCES) $(CLI_SOURCES)

layers: $(BUILD)/postern $(HEADERS:%=$(BUILD)/%.d)
	scripts/check-layers $(BUILD)

# Each header must compile alone, and its own includes count against its folder.
$(BUILD)/%.h.d: %.h
	@mkdir -p $(@D)
	$(CC) $(PREPROCESS) -fsyntax-only -MMD -MP -MF $@ -MT $@ -include $< -x c /dev/null

-include $(wildcard $(HEADERS:%=$(BUILD)/%.d))

# mk/unit.mk is read after this file.
.SECONDEXPANSION:
programs: $(BUILD)/postern $$(UNIT_PROGRAMS)

# The analyzer follows this many states in a function. Its default, 225000, is too slow for CI.
TIDY_NODES ?= 50000

$(TIDY_TARGETS): tidy/%: $(BUILD)/policies.inc $(BUILD)/profiles.inc
	@clang-tidy --quiet $* -- $(PREPROCESS) -fno-caret-diagnostics \
		-Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES)
