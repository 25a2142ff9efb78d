# Names what is missing before the compiler stumbles on it.
.PHONY: libraries
libraries:
	@missing=; \
	for library in $(LIBRARIES); do \
		$(PKG_CONFIG) --exists $$library 2>/dev/null || missing="$$missing $$library"; \
	done; \
	$(if $(LLHTTP_OBJECTS),[ -e $(LLHTTP_SOURCES)/llhttp.c ] || missing="$$missing llhttp";) \
	if [ -n "$$missing" ]; then \
		echo "Missing libraries:$$missing"; \
		echo "On Debian 12 or 13, run scripts/install-packages build, which installs:"; \
		sed -n 's/^build /  /p' scripts/packages.txt; \
		exit 1; \
	fi >&2

$(CORE_OBJECTS) $(CLI_OBJECTS): | libraries
