/* What a policy is made of, and the steps that make one. Private to policy/. */
#pragma once

#include "base/text.h"
#include "policy/document.h"
#include "policy/index.h"
#include "policy/sibling.h"

struct credential_entry {
    struct credential credential;
    char *written_file;   /* before it was joined to the policy's folder */
    size_t number;        /* in the order of the file */
    struct map_node node; /* in `by_host`, for a host's first entry */
};

/* A zeroed set is empty. */
struct credentials {
    struct credential_entry *entries; /* once indexed, sorted by host and header */
    size_t count;
    struct map by_host;
};

/* What only a main file or a shipped one can say. Zeroed settings are the defaults. */
struct settings {
    enum policy_mode mode;
    bool reroutes;
    struct limits limits;
    struct credentials credentials;
    struct access *access;
    size_t access_count;
};

struct include {
    struct include *next;
    size_t line;
    char name[];
};

/* A parsed file. Nothing in it depends on the policy that it is part of. */
struct file_content {
    struct settings settings;
    struct include *includes;
    struct rule *rules, *special_rules;
    size_t rule_count;
    struct buf doubts;         /* for policy_list_doubts() */
    struct map denied_domains; /* for sibling.c */

    /* Of its rules alone. It is built when a policy first wants it, and that may fail. */
    struct index *index;
    bool index_failed;
};

struct siblings {
    struct map domains; /* of the restricted hosts, keyed by sibling_domain() */
    bool has_denials;   /* whether the files' `denied_domains` count too */
    struct buf ports;   /* a port set: where unread streams are checked for siblings */
    struct buf watched; /* const struct rule * */
};

/*
 * A policy is allocated together with its closed twin, which differs only in `mode` and `hash`, and
 * owns nothing.
 */
struct policy {
    struct policy *owner; /* the first of the two */
    atomic_size_t references;
    enum policy_mode mode;
    char hash[SHA256_HEX_SIZE];

    struct policy *base;         /* the policy that grants are laid over, or NULL */
    struct policy_source source; /* with any grants */
    const struct settings *settings, *profile;
    size_t rule_count;

    struct index own; /* the top of `indexes` */
    struct index_stack indexes;
    bool widens_localhost;

    bool inspects; /* some TLS */
    struct siblings siblings;
    struct buf name_ports, tcp_ports; /* port sets */
    struct buf tcp_hosts;             /* for ports.c */
    struct buf limited;               /* const struct rule *: those in force that have limits */
};

/* Every `error` below is not yet safe for a terminal. */

/* file.c. Reads and parses the files. The caller frees `source`, even after a failure. */
int source_load(struct policy_source *source, const struct policy_input *input, struct buf *error);

/* schema.c. Gives the file its content, unless it has that already. */
int schema_parse(struct policy_file *file, struct buf *error);
void schema_free(struct file_content *content);

/* Each reads the value of its key, or one entry of it, at which the document stands. */
int credentials_read(struct credentials *set, struct document *document);
int access_read_files(struct settings *settings, struct document *document);
int access_read_env(struct settings *settings, struct document *document);
int access_read_command(struct settings *settings, struct document *document);
int access_read_quiet(struct settings *settings, struct document *document);
int limits_read(struct limits *limits, struct document *document);

int credentials_index(struct credentials *set, struct buf *error);
void credentials_free(struct credentials *set);
void access_free(struct settings *settings);

/* doubts.c. Whether the rule looks like a typing error, which `doubt` then describes. */
bool doubts_find(const struct rule *rule, bool is_argument, struct buf *doubt);

/* Notes a rule in its file's `denied_domains`, if it denies HTTPS to a host. */
int siblings_note_denial(struct map *domains, const struct rule *rule);
void siblings_free_domains(struct map *domains);

/* policy.c. The rules in order of precedence, one for each call, and then NULL. */
struct rule_walk {
    bool only_special; /* see rule_is_special(); the other members start zeroed */
    size_t part;
    const struct rule *next;
};

const struct rule *policy_next_rule(const struct policy *policy, struct rule_walk *walk);

/* Steps through the allowed targets that the credential's host belongs to. */
const struct target *credential_next_target(const struct policy *policy,
                                            const struct credential *credential,
                                            struct rule_walk *walk);

/* The steps after indexing, in their order. */
int policy_check_credentials(const struct policy *policy, struct buf *error);
int policy_compute_hashes(struct policy *policy, char closed_hash[SHA256_HEX_SIZE]);
void policy_widen_localhost(struct policy *policy);
int policy_collect_ports(struct policy *policy);
int policy_collect_siblings(struct policy *policy);

/* ports.c. A port set is a buf of struct port_range, which is asked only after it is sorted. */
void port_set_add(struct buf *set, uint16_t first, uint16_t last);
int port_set_sort(struct buf *set);
bool port_set_has(const struct buf *set, uint16_t port);

/* Sorts them, joins those that overlap or adjoin, and returns how many are left. */
size_t port_ranges_merge(struct port_range *ranges, size_t count);

/* Appends the numbers, for the policy's hash. */
void limits_serialise(struct buf *out, const struct limits *limits);
