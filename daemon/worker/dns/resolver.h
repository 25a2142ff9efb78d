/* postern's own resolver: a caching stub that never blocks. Each sandbox has its own cache. */
#pragma once

#include "wire/dns_query.h"
#include "wire/resolv_conf.h"
#include "worker/owner/owner.h"
#include "worker/quota/quota.h"
#include "worker/sandbox/sandbox.h"

/* May be called again, when resolv.conf changes. */
void resolver_configure(const struct resolv_conf *conf);

/*
 * From now on, a host for which `is_reserved` holds is never asked for upstream. Unless the hosts
 * file has it, resolver_cached() gives it a reserved address (reserved.h). NULL turns that off.
 */
void resolver_set_reserved(bool (*is_reserved)(const char *host));

/* Every sandbox must be forgotten. */
void resolver_close(void);

enum answer_status {
    ANSWER_FAILED, /* no upstream gave a usable reply */
    ANSWER_NO_NAME,
    ANSWER_FOUND,    /* possibly with no record of this type */
    ANSWER_UNLOGGED, /* not asked, because the question could not be logged */
};

/* The caller applies the policy. Valid until control returns to the loop or resolver. */
struct answer {
    enum answer_status status;
    struct addr_list addresses;
    struct dns_records records;
    uint32_t ttl_s;     /* what remains */
    const char *detail; /* for ANSWER_FAILED, a clause for a person */
    bool reserved;      /* the address only stands for the name, and must not be dialled */
};

/* Owned by the caller, and zeroed before its first use. */
struct lookup {
    struct list link;
    struct owner *owner; /* set by the caller, for the log; may be NULL */
    const char *purpose; /* likewise, a constant, if the question is postern's own */
    bool for_proxy;      /* likewise: the name is the proxy's, to which no rule or budget applies */
    bool approved;       /* likewise: a person approved the host, which has no rule */
    struct quota_denial denial; /* after -EDQUOT */
    void (*on_answer)(struct lookup *lookup, const struct answer *answer);
};

/*
 * Fills `answer` if no server need be asked, and returns where it came from, as a clause for the
 * log; or else NULL. resolver_cached() does the same for a family's addresses.
 */
const char *resolver_recall(const struct sandbox *sandbox, const char *host, enum dns_type type,
                            struct answer *answer);
bool resolver_cached(const struct sandbox *sandbox, const char *host, int family,
                     struct answer *answer);

/*
 * Asks upstream for a host that the sandbox's policy allows, after logging the question in the
 * sandbox's name. On success `on_answer` is called once, and never before this returns. Fails
 * with -EBUSY when the sandbox has too many questions upstream, and with -EDQUOT past a budget.
 * resolver_lookup() does the same for a family's addresses.
 */
int resolver_ask(struct lookup *lookup, struct sandbox *sandbox, const char *host,
                 enum dns_type type,
                 void (*on_answer)(struct lookup *lookup, const struct answer *answer));
int resolver_lookup(struct lookup *lookup, struct sandbox *sandbox, const char *host, int family,
                    void (*on_answer)(struct lookup *lookup, const struct answer *answer));

/*
 * After a change of policy. From now on nothing is sent for a name that the sandbox may no longer
 * look up. Lookups of it fail, after this returns.
 */
void resolver_recheck(const struct sandbox *sandbox);

/* Before a sandbox is freed. Its lookups must be over or cancelled. */
void resolver_forget(struct sandbox *sandbox);

/* Does nothing to a lookup that is zeroed or over. */
void resolver_cancel(struct lookup *lookup);
