/*
 * A parsed policy and the questions that can be put to it. Nothing here does I/O.
 *
 * A policy never changes once parsed, and is reference-counted: a rule, and any string that comes
 * from one, lives as long as its policy. Every `host` is canonical (wire/name.h). No question costs
 * more as rules for other hosts are added.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/text.h"
#include "policy/guard.h"
#include "policy/limits.h"
#include "policy/quantity.h"
#include "policy/verdict.h"
#include "wire/addr.h"
#include "wire/http.h"
#include "wire/name.h"

#define POLICY_MAX_BYTES (8 * MIB)

struct policy;
struct policy_cache;

enum policy_mode {
    POLICY_ENFORCE,
    POLICY_OBSERVE,
    POLICY_ASK,
    POLICY_CLOSED,
};

struct policy_input {
    const char *path;         /* the main file; NULL for none */
    const char *const *allow; /* --allow strings */
    size_t allow_count;
    struct text_list include; /* --include names */
    enum policy_mode mode;    /* --observe or --ask; POLICY_ENFORCE leaves it to the main file */

    const char *profile;               /* NULL for none */
    char *(*getenv)(const char *name); /* a profile depends on which variables are set */

    /* Either may be NULL. Policies that have the same cache share their files (policy/file.h). */
    struct policy_cache *cache;
    struct policy *previous; /* it is given again if it was made of the same files */

    /*
     * Appends the file's bytes to `text`, stopping soon after POLICY_MAX_BYTES, or returns a
     * negative errno. It is called for `path` and for each included file.
     */
    int (*read)(void *context, const char *path, struct buf *text);
    void *context;
};

/* On failure, appends "FILE:LINE: cause" to `error`, safe for a terminal. */
int policy_parse(struct policy **policy, const struct policy_input *input, struct buf *error);
struct policy *policy_ref(struct policy *policy);
void policy_unref(struct policy *policy); /* takes NULL */

/*
 * The same policy with `mode: closed`, for the kill switch. It was made with `policy`, and a
 * reference to either holds both.
 */
struct policy *policy_closed(struct policy *policy);

/*
 * Lays grants over `base`, which has none and is not from policy_closed(); its files are neither
 * parsed nor indexed again. A grant is a rule as --allow takes it, which counts as if it followed
 * --allow. Each of `rules` ends in a NUL. It fails as policy_parse() does.
 */
int policy_grant(struct policy **policy, struct policy *base, const struct buf *rules,
                 struct buf *error);

/* Makes a policy of this one grant. */
int policy_parse_grant(struct policy **grant, const char *rule, struct buf *error);

/*
 * -EINVAL if such a grant would undo a rule of `policy`, or be its first to inspect a host where
 * the sandbox cannot be made to trust a CA. `error` is safe for a terminal.
 */
int policy_admit_grant(const struct policy *policy, const struct policy *grant, bool gains_trust,
                       struct buf *error);

/* The SHA-256, in hex, of the expanded policy. */
const char *policy_hash(const struct policy *policy);
enum policy_mode policy_mode(const struct policy *policy);
const char *policy_mode_name(enum policy_mode mode);
bool policy_reroutes(const struct policy *policy);
size_t policy_rule_count(const struct policy *policy);

/* "FILE:LINE", "--allow RULE" or "grant RULE". NULL for a NULL rule. */
const char *rule_source(const struct rule *rule);

/* Whether a request that the rule allows must wait for approval. `rule` may be NULL. */
bool rule_asks(const struct rule *rule);

/* May `host` be looked up at all? */
struct verdict policy_judge_lookup(const struct policy *policy, const char *host);

/*
 * Whether, under `mode: ask`, a person may approve a connection to `host` that no rule covers. With
 * `port` zero, whether that is so of every port, and the name must not be looked up meanwhile.
 */
bool policy_asks_about(const struct policy *policy, const char *host, uint16_t port);

/* May `address` stay in the DNS answer for `host`, whose lookup was allowed? */
bool policy_permits_answer(const struct policy *policy, const char *host,
                           const struct addr *address, struct own_network own);

/*
 * What the address rules alone say of a PROTOCOL_TCP or PROTOCOL_UDP flow. REASON_NOT_ALLOWED and
 * REASON_OBSERVED mean that no rule matched, so that a name may still decide; so does
 * REASON_ADDRESS_NOT_ALLOWED, where the guard kept a wide rule or observe mode from applying.
 */
struct verdict policy_judge_address(const struct policy *policy, enum protocol protocol,
                                    const struct endpoint *destination, struct own_network own);

/*
 * May a connection to `host` and `port` be made? A `protocol: tcp` rule allows PROTOCOL_TLS and
 * PROTOCOL_HTTP too, but only such a rule (or observe mode) allows PROTOCOL_TCP.
 * PROTOCOL_UDP needs a udp:// rule.
 */
struct verdict policy_judge_name(const struct policy *policy, const char *host, uint16_t port,
                                 enum protocol protocol, bool ech);

/*
 * May `upstream` get TCP or UDP for a name that `rule` allowed (NULL if observe mode did)? This
 * applies the rule's `addresses`, the address guard, and the deny rules for addresses. Without
 * `addresses`, an address rule for that port satisfies the guard.
 */
struct verdict policy_judge_upstream(const struct policy *policy, const struct rule *rule,
                                     enum protocol protocol, const struct endpoint *upstream,
                                     struct own_network own);

/*
 * Whether a rule about requests, or a credential, applies to that connection. An address rule must
 * not then let it pass unread.
 */
bool policy_governs_requests(const struct policy *policy, const char *host, uint16_t port,
                             enum protocol protocol);

/* Whether `host` has request terms or limits, on any port, which an --allow for it could undo. */
bool policy_has_request_rules(const struct policy *policy, const char *host);

/* Whether TLS to `host` and `port` must end at postern, so that its requests can be read. */
bool policy_inspects(const struct policy *policy, const char *host, uint16_t port);

/* Whether any host is inspected, so that a CA is needed. */
bool policy_inspects_any(const struct policy *policy);

/*
 * The one decision about a request, whether it came as PROTOCOL_HTTP or inside PROTOCOL_TLS. It
 * repeats policy_judge_name(), but for ECH. `*detail` becomes NULL, or for a denial a constant
 * clause that says what the reason alone does not.
 */
struct verdict policy_judge_request(const struct policy *policy, const char *host, uint16_t port,
                                    enum protocol protocol, const struct http_head *request,
                                    const char **detail);

/* Whether any rule with `methods` or `paths` would refuse the request, or the path, for its form.
 */
bool policy_request_is_irregular(const struct http_head *request); /* apart from its path */
bool policy_path_is_irregular(const char *path);
/* Whether the method is one that no rule can allow, such as CONNECT. */
bool policy_method_is_barred(const char *method);
/* A constant clause if the request's method, or one that a header asks for, is barred; or NULL. */
const char *policy_bars_request(const struct http_head *request);
/* Whether some framework lets a header of this name replace the method or the path. */
bool policy_is_override(const char *name);

/* Appends the requests that the rules permit there, such as "GET, HEAD /a; POST /b". */
void policy_describe_requests(struct buf *out, const struct policy *policy, const char *host,
                              uint16_t port, enum protocol protocol);

/* A header that postern sets. The policy says where its value is, and never holds it. */
struct credential {
    char *source; /* "FILE:LINE" */
    char *host, *header;
    char *prefix;     /* may be empty */
    char *username;   /* NULL unless it is sent as Basic */
    char *file, *env; /* a relative `file` is already joined to its policy's folder */
    char **command;   /* or these words, which end with NULL */
    uint64_t refresh_ms;
    char *
        *aws_services; /* unless NULL, requests are signed for these, and `host` may be "*.name" */
    char *aws_profile; /* in `file`, or in AWS's own file; NULL with `command` */
    char **keep;       /* the client's own headers and parameters that pass; lower case, sorted */
    size_t keep_count;
};

/*
 * The host's credentials, or all for NULL: one for each call, then NULL. `*cursor` is zeroed. The
 * main file's for a host replace the profile's.
 */
const struct credential *policy_next_credential(const struct policy *policy, const char *host,
                                                size_t *cursor);

/* Appends where its value comes from, fit to show: "the file PATH", "the variable NAME". */
void credential_name(struct buf *out, const struct credential *credential);

/* Appends what it says besides its host, header, prefix, username, file, variable and `keep`. */
void credential_describe_extras(struct buf *out, const struct credential *credential);

bool policy_has_credential(const struct policy *policy, const char *host);

/* Whether the host has a credential, and the request's URL a key. `name` gets the parameter's. */
bool policy_find_client_key(const struct policy *policy, const char *host,
                            const struct http_head *request, struct buf *name);

/*
 * If the host has credentials, removes their headers from a head or trailers, and all others that
 * authenticate and are not kept. A clause that names the others goes to `removed`, unless NULL.
 */
void policy_strip_client_auth(const struct policy *policy, const char *host, struct buf *fields,
                              struct buf *removed);

/* The keys that only `run` reads: its command, and what that may touch besides the network. */
enum access_kind {
    ACCESS_WRITE,
    ACCESS_READ,
    ACCESS_HIDE,
    ACCESS_PRIVATE,
    ACCESS_TEXT,
    ACCESS_KEEP_ENV,
    ACCESS_SET_ENV,
    ACCESS_COMMAND, /* one word of it */
    ACCESS_QUIET,   /* a host, and in `text` the program whose lookup of it is not worth a word */
};

struct access {
    enum access_kind kind;
    char *source;  /* "FILE:LINE" */
    char *written; /* all that the file says of it */
    char *value;   /* a word, a name, or a path: under `~`, or joined to the policy's folder */
    char *text;    /* of a pair */
};

/* Such as "files.write". */
const char *access_key(enum access_kind kind);

/* The entries of the main file, of fragments and of the profile, in that order; NULL past the last.
 */
const struct access *policy_access(const struct policy *policy, size_t index);

/* Whether `quiet` lists the host for the program at this path, which may be NULL. */
bool policy_is_quiet(const struct policy *policy, const char *host, const char *program);

/* Fills an empty buf with a `char *` for each word of the main file's command, or the profile's. */
void policy_list_command(const struct policy *policy, struct buf *words);

/* Whether a rule about a name on this port must be applied even where an address is allowed. */
bool policy_port_needs_name(const struct policy *policy, uint16_t port);

/* Whether any `protocol: tcp` rule, exact or wildcard, covers this port. */
bool policy_port_has_tcp_rule(const struct policy *policy, uint16_t port);

/*
 * The exact hosts of the `protocol: tcp` rules for `port`, one for each call, and then NULL.
 * `*cursor` starts at zero.
 */
const char *policy_next_tcp_host(const struct policy *policy, uint16_t port, size_t *cursor);

/* One address rule and port range, as the kernel needs it. */
struct address_range {
    struct cidr cidr;
    uint16_t first_port, last_port;
    bool allow;
    bool is_local; /* in place of `cidr`: whatever the kernel routes to this machine */
};

/*
 * What policy_judge_address() would say for `protocol`, as a list in which the first match decides
 * and no match denies. The caller frees `*ranges`. For UDP it also allows all that a udp://NAME
 * rule might, so see policy_relays_udp().
 */
int policy_address_ranges(const struct policy *policy, enum protocol protocol,
                          struct own_network own, struct address_range **ranges, size_t *count);

/* The same for UDP, with one `is_local` entry, so that it seldom changes with `own.addresses`. */
int policy_guest_ranges(const struct policy *policy, struct own_network own,
                        struct address_range **ranges, size_t *count);

/* Whether the worker must judge the UDP that this list allows, since the kernel cannot. */
bool policy_relays_udp(const struct policy *policy, struct own_network own);

/*
 * Appends an --allow argument that permits this host or address. `host` may be NULL, and then the
 * address is used. `destination->port` is zero for a DNS question.
 */
void policy_suggest(struct buf *out, const char *host, const struct endpoint *destination,
                    enum protocol protocol);

/* One destination that a person asks about. */
struct policy_target {
    char host[NAME_SIZE];        /* empty if the target is an address */
    struct endpoint destination; /* with a host, only the port is set */
    enum protocol protocol;
};

/* Takes a URL, HOST or HOST:PORT. Explains -EINVAL in `error`, safely for a terminal. */
int policy_parse_target(struct policy_target *target, const char *text, struct buf *error);

/* Appends the path and query that a client would send for a URL. False, with "/", for no URL. */
bool policy_request_target(struct buf *out, const char *text);
