/* What a policy is made of, and the steps that make one. Private to policy/. */
#pragma once

#include "base/text.h"
#include "policy/access.h"
#include "policy/credential.h"
#include "policy/index.h"
#include "policy/policy.h"
#include "policy/sibling.h"

enum {
    POLICY_MAX_FILES = 256,
    POLICY_MAX_DEPTH = 16,
};

struct port_set {
    uint8_t bits[(UINT16_MAX + 1) / 8];
};

void port_set_add(struct port_set *set, uint16_t first, uint16_t last);
bool port_set_has(const struct port_set *set, uint16_t port);

struct siblings {
    struct map domains;    /* keyed by sibling_domain() */
    struct port_set ports; /* on which streams are screened */
    const struct rule *watched[SIBLING_MAX_LOOKUPS];
    size_t watched_count;
};

struct tcp_host {
    struct port_range ports;
    const char *host;
};

struct policy {
    size_t references;
    enum policy_mode mode;
    bool reroutes;
    struct limits limits;
    char hash[SHA256_HEX_SIZE];

    struct rule_file files[POLICY_MAX_FILES];
    struct rule *rules, **rules_end;
    size_t rule_count;
    struct index allow, deny;
    struct credentials credentials;
    bool inspects; /* some TLS */
    struct siblings siblings;

    struct access *access;
    size_t access_count;

    struct port_set name_ports, tcp_ports;
    struct tcp_host *tcp_hosts; /* those with a single port, sorted by it, and then the ranges */
    size_t tcp_host_count;
};

/* Reads the settings and rules. `error` is not yet safe for a terminal. */
int policy_load(struct policy *policy, const struct policy_input *input, struct buf *error);

/* Each reads its key's value, at which the document stands. */
int access_read_files(struct policy *policy, struct document *document);
int access_read_env(struct policy *policy, struct document *document);
void access_free(struct policy *policy);

/* These need the rules and the credentials indexed, and run in this order. */
int policy_compute_hash(struct policy *policy);
/* Makes localhost:PORT allow any TCP, as 127.0.0.1:PORT does, unless its requests must be read. */
void policy_widen_localhost(struct policy *policy);
int policy_collect_ports(struct policy *policy);
int siblings_collect(struct policy *policy);

void siblings_free(struct siblings *siblings);
