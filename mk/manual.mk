# The man pages, which lowdown makes from docs/.
SHARE := $(BUILD)/share

# The last commit's time, so that one tree always gives the same files.
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || date -r Makefile +%s)

.PHONY: manual
manual: $(SHARE)/postern.1 $(SHARE)/postern-policy.5

$(SHARE)/postern.1: docs/commands.md
$(SHARE)/postern-policy.5: docs/policy.md

$(SHARE)/%: packaging/manual/%.md $(wildcard packaging/manual/*.sed) mk/manual.mk
	@mkdir -p $(@D)
	sed -E -f packaging/manual/markdown.sed $(filter docs/%,$^) >$@.body
	sed '/^<!-- page -->$$/r $@.body' $< | lowdown -s -t man --out-no-smarty -o $@ \
		-M title=$$(echo $(basename $*) | tr a-z A-Z) -M section=$(subst .,,$(suffix $*)) \
		-M date=$$(date -u -d @$(SOURCE_DATE_EPOCH) +%F) -M source='postern $(VERSION)'
	sed -E -i -f packaging/manual/style.sed $@
