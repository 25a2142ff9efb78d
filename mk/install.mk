BINDIR ?= $(PREFIX)/bin
DATADIR ?= $(PREFIX)/share
DOCDIR ?= $(DATADIR)/doc/postern
MANDIR ?= $(DATADIR)/man
ZSHDIR ?= $(DATADIR)/zsh/site-functions
UNITDIR ?= $(PREFIX)/lib/systemd/system
# A private prefix keeps its configuration to itself, so installing there needs no root.
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX)),,$(PREFIX))/etc

# $(call each_file,ACTION) calls ACTION with the source and the destination of each file.
define each_file
$(call $1,$(SHARE)/postern.1,$(MANDIR)/man1/postern.1)
$(call $1,$(SHARE)/postern-policy.5,$(MANDIR)/man5/postern-policy.5)
$(call $1,packaging/completion/postern.bash,$(DATADIR)/bash-completion/completions/postern)
$(call $1,packaging/completion/postern.zsh,$(ZSHDIR)/_postern)
$(call $1,packaging/systemd/postern.service,$(UNITDIR)/postern.service)
$(call $1,packaging/systemd/postern-guard.service,$(UNITDIR)/postern-guard.service)
$(call $1,packaging/systemd/sysusers.conf,$(PREFIX)/lib/sysusers.d/postern.conf)
$(call $1,k8s/chart/files/alerts.yaml,$(DATADIR)/postern/alerts.yaml)
$(call $1,packaging/apparmor.profile,$(DATADIR)/postern/apparmor.profile)
endef

FILL_IN = sed 's|@BINDIR@|$(BINDIR)|g; s|@DOCDIR@|$(DOCDIR)|g; s|@SYSCONFDIR@|$(SYSCONFDIR)|g'
put_file = install -D -m 644 $1 "$(DESTDIR)$2" && $(FILL_IN) -i "$(DESTDIR)$2"
put_configuration = [ -e "$(DESTDIR)$(SYSCONFDIR)/$2" ] || { $(call put_file,$1,$(SYSCONFDIR)/$2); }
remove_file = rm -f "$(DESTDIR)$2"

.PHONY: install uninstall
install: $(BUILD)/postern manual
	install -D -m 755 $< "$(DESTDIR)$(BINDIR)/postern"
	install -D -m 644 -t "$(DESTDIR)$(DOCDIR)" README.md CHANGELOG.md
	install -D -m 644 -t "$(DESTDIR)$(DOCDIR)/docs" $(wildcard docs/*.md)
	$(call each_file,put_file)
	$(call put_configuration,packaging/etc/default,default/postern)
	$(call put_configuration,packaging/etc/policy.yaml,postern/policy.yaml)
	$(call put_configuration,packaging/etc/logrotate,logrotate.d/postern)

# The configuration, the state and the audit log stay.
uninstall:
	rm -f "$(DESTDIR)$(BINDIR)/postern"
	$(call each_file,remove_file)
	rm -rf "$(DESTDIR)$(DOCDIR)" "$(DESTDIR)$(DATADIR)/postern"
