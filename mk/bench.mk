# BENCH_FLAGS=--help and SOAK_FLAGS=--help list the settings.
.PHONY: bench bench-inspect soak run-bench run-bench-inspect run-soak

TRAFFIC_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/bench/traffic*.c))
BENCH_PYTHON = $(LAB_ENV) PYTHONPATH=tests $(PYTHON)

# A second make, because this one asked pkg-config before the packages were there.
bench bench-inspect soak:
	@scripts/install-packages build lab test bench $(if $(filter soak,$@),deploy)
	@$(MAKE) --no-print-directory --silent run-$@

run-bench: $(BUILD)/postern $(BUILD)/traffic
	$(BENCH_PYTHON) -m bench.compare $(BENCH_FLAGS)

run-bench-inspect: $(BUILD)/postern
	$(BENCH_PYTHON) -m bench.inspection $(BENCH_FLAGS)

run-soak: $(BUILD)/postern $(BUILD)/traffic
	POSTERN_SOAK_FLAGS='$(SOAK_FLAGS)' $(MAKE) run-deploy DEPLOY_FLAGS='-s tests/deploy/soak.py'

$(BUILD)/traffic: $(TRAFFIC_OBJECTS)
	$(LINK) -o $@ $^

# So that `make lint` builds it with -Werror.
programs: $(BUILD)/traffic

-include $(TRAFFIC_OBJECTS:.o=.d)
