# Each tests/fuzz/fuzz_NAME.c is one libFuzzer program. tests/README.md describes the settings.
FUZZ_TARGETS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SECONDS ?= 600
FUZZ_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/fuzz/*.c))
FUZZ_PROGRAMS := $(FUZZ_TARGETS:%=$(BUILD)/fuzz_%)
FUZZ_RUN = $(PYTHON) tests/fuzz/run.py $(BUILD)/fuzz $(FUZZ_TARGETS)

.PHONY: fuzz fuzz-smoke fuzz-build fuzz-programs
fuzz: fuzz-build
	$(FUZZ_RUN) --seconds $(FUZZ_SECONDS)

fuzz-smoke: fuzz-build
	$(FUZZ_RUN)

fuzz-build:
	@scripts/install-packages build fuzz
	@$(MAKE) --silent fuzz-programs CC=clang SANITIZE=1 BUILD=$(BUILD)/fuzz \
		CFLAGS='-O1 -g -fsanitize=fuzzer-no-link'

fuzz-programs: $(FUZZ_PROGRAMS)

$(FUZZ_PROGRAMS): $(BUILD)/%: $(BUILD)/tests/fuzz/%.o $(BUILD)/tests/fuzz/fuzz.o $(BUILD)/libpostern.a
	$(LINK) -fsanitize=fuzzer $(FUZZ_WRAPPED:%=-Wl,--wrap=%) -o $@ \
		$(filter %.o,$^) $(BUILD)/libpostern.a $(LIBS)

$(addprefix $(BUILD)/fuzz_,git graphql json mcp): $(BUILD)/tests/fuzz/body.o
FUZZ_SOCKET_CALLS := bind close connect getsockopt recv send setsockopt shutdown
$(addprefix $(BUILD)/fuzz_,session relay): $(filter $(BUILD)/tests/fuzz/session_%,$(FUZZ_OBJECTS))
$(addprefix $(BUILD)/fuzz_,session relay): FUZZ_WRAPPED := $(FUZZ_SOCKET_CALLS) \
	calloc realloc strdup strndup ledger_now_ms
$(BUILD)/fuzz_relay: FUZZ_WRAPPED += splice
$(BUILD)/fuzz_resolver: $(addprefix $(BUILD)/tests/fuzz/session_,loop.o sockets.o)
$(BUILD)/fuzz_resolver: FUZZ_WRAPPED := $(FUZZ_SOCKET_CALLS)

-include $(FUZZ_OBJECTS:.o=.d)
