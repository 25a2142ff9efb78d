# The real agents, at the versions in tests/agents/programs/. They run only in the sealed lab.
AGENTS := build/agents
PEERS := build/peers
AGENT_FLAGS ?= -v tests/agents

.PHONY: test-agents run-agents

# A second make, because this one asked pkg-config before the packages were there.
test-agents:
	@scripts/install-packages build lab test agents
	@$(MAKE) --no-print-directory run-agents

run-agents: $(BUILD)/postern registry $(AGENTS)/installed
	$(LAB_ENV) $(PYTHON) -m pytest $(AGENT_FLAGS)

# The one script that is let run only links Claude Code's binary into place.
$(AGENTS)/installed: $(wildcard tests/agents/programs/*.json)
	install -D -m 644 -t $(AGENTS) $^
	cd $(AGENTS) && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	env -i PATH="$$PATH" node $(AGENTS)/node_modules/@anthropic-ai/claude-code/install.cjs
	touch $@

# The servers and SDKs that body rules and AWS credentials are tried against.
run-agents: $(PEERS)/installed

$(PEERS)/installed: $(wildcard tests/agents/peers/*)
	install -D -m 644 -t $(PEERS) $^
	cd $(PEERS) && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	[ -d $(PEERS)/conda ] || micromamba create --quiet --yes --prefix $(abspath $(PEERS))/conda \
	    -c conda-forge --override-channels gitea=1.25.5 seaweedfs=4.18
	touch $@
