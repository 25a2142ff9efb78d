VERSION := 0.1.0
PREFIX ?= /usr/local
BUILD ?= build
PKG_CONFIG ?= pkg-config

LIBRARIES := libuv libmnl libnftnl ldns yaml-0.1 jansson libssl libcrypto libnghttp2 \
	libseccomp libcap libidn2 libpsl zlib

CFLAGS ?= -O2 -g
FORTIFY := -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla \
	-Wimplicit-fallthrough -Wundef $(if $(WERROR),-Werror)
HARDENING := -fPIE -fstack-protector-strong -fstack-clash-protection

# SANITIZE=1 builds with ASan and UBSan; give it a BUILD directory of its own.
ifdef SANITIZE
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
FORTIFY := -U_FORTIFY_SOURCE
endif

# Debian 12 ships llhttp only as sources.
ifeq ($(shell $(PKG_CONFIG) --exists libllhttp 2>/dev/null && echo yes),yes)
LIBRARIES += libllhttp
else
LLHTTP_SOURCES ?= /usr/share/llhttp
LLHTTP_FLAGS ?= -isystem /usr/share/include/llhttp -DLLHTTP_STRICT_MODE=1
LLHTTP_OBJECTS := $(addprefix $(BUILD)/llhttp/,api.o http.o llhttp.o)
endif

LIBRARY_FLAGS := $(shell $(PKG_CONFIG) --cflags $(LIBRARIES) 2>/dev/null)
LIBS = $(shell $(PKG_CONFIG) --libs $(LIBRARIES))
# Without HAVE_STDBOOL_H, ldns defines a bool of its own.
PREPROCESS = -std=gnu11 -D_GNU_SOURCE -DHAVE_STDBOOL_H -DPOSTERN_VERSION='"$(VERSION)"' \
	-iquote . -iquote daemon -iquote $(BUILD) \
	$(LLHTTP_FLAGS) $(LIBRARY_FLAGS) $(CPPFLAGS)
COMPILE = $(CC) $(PREPROCESS) $(FORTIFY) $(HARDENING) $(SANITIZERS) $(CFLAGS)
LINK = $(CC) -pie -Wl,-z,relro,-z,now,-z,noexecstack,--as-needed $(SANITIZERS) $(CFLAGS) $(LDFLAGS)

# The library is all but the commands, and the main() of each program in mk/static.mk.
CORE_SOURCES := $(filter-out %/main.c,$(sort $(shell find cli/*/ daemon nft -name '*.c')))
CLI_SOURCES := $(wildcard cli/*.c)
CORE_OBJECTS := $(CORE_SOURCES:%.c=$(BUILD)/%.o) $(LLHTTP_OBJECTS)
CLI_OBJECTS := $(CLI_SOURCES:%.c=$(BUILD)/%.o)

.PHONY: all clean
.DELETE_ON_ERROR:
all: $(BUILD)/postern

$(BUILD)/postern: $(CLI_OBJECTS) $(BUILD)/libpostern.a
	$(LINK) -o $@ $^ $(LIBS)

$(BUILD)/libpostern.a: $(CORE_OBJECTS)
	rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) $(WARNINGS) -MMD -MP -c -o $@ $<

$(BUILD)/llhttp/%.o: $(LLHTTP_SOURCES)/%.c
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

clean:
	rm -rf $(BUILD)

include $(wildcard mk/*.mk)
-include $(CORE_OBJECTS:.o=.d) $(CLI_OBJECTS:.o=.d)
