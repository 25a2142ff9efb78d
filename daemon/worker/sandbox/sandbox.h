/*
 * One sandbox as the worker sees it. Each has listeners of its own, so the socket on which
 * something arrives says whose it is, and one sandbox's flood fills only its own queues.
 */
#pragma once

#include <stdint.h>

#include "audit/audit.h"
#include "base/list.h"
#include "ipc/worker_protocol.h"
#include "policy/policy.h"
#include "sys/loop.h"

struct sandbox;

/* What advice needs from dns/, which builds on this folder. */
struct sandbox_names {
    /* The host that the sandbox was last given `address` for, or NULL. */
    const char *(*host_of)(const struct sandbox *sandbox, const struct addr *address);
    bool (*is_reserved)(const struct addr *address); /* it only stands for a name */
    const char *(*search_domain)(const struct sandbox *sandbox, size_t index);
};

struct sandbox {
    struct list link; /* the worker's */
    uint32_t id;      /* never reused while the supervisor lives */
    char name[SANDBOX_NAME_SIZE];
    bool is_guest;                 /* its sockets are in another kernel or namespace */
    struct policy *compiled;       /* a reference */
    struct policy *policy;         /* that, or its closed twin; take a reference to keep a rule */
    const struct own_network *own; /* kept current by the worker */
    struct budget *budget;
    struct share share; /* of the loop's time */
    struct audit_share log_share;
    size_t socket_count;     /* worker/sandbox/descriptors.h */
    bool has_neighbours;     /* the instance has, or may get, other sandboxes */
    uint64_t approval_ms;    /* how long a request is held for approval */
    struct list questions;   /* about hosts (worker/tcp/ask.h) */
    size_t held_count;       /* of such requests */
    size_t buffered_bytes;   /* of the request bodies that are read whole */
    size_t spooled_blocks;   /* of those, on disk */
    size_t memory_bytes;     /* of its connections (worker/tcp/memory_account.h) */
    struct egress *egress;   /* a pod's gate; NULL where it dials from the worker's network */
    struct packets *packets; /* likewise, the reports of that gate's rules */
    json_t *search;          /* a pod's search domains; NULL where they are the machine's */
    struct dns_service *dns;
    const struct sandbox_names *names;
    struct resolver *resolver; /* NULL until a question goes upstream */
    struct tcp *tcp;
    const struct conn_handler *http;
    struct reuse *reuse;                /* NULL until an inspected connection leaves something */
    struct sibling_addresses *siblings; /* NULL until a restricted name must be resolved */
    struct udp *udp;                    /* NULL unless UDP is relayed */
    struct denials *denials;            /* NULL unless `run` will print them */
    struct recent *recent;              /* NULL until something is denied */

    /* Set by tcp_open(). To be called when an address turns out to be a restricted host's. */
    void (*on_restricted_address)(struct sandbox *sandbox, const struct addr *address);
};

/* Starts a record with the sandbox, its policy's hash and the verdict. */
static inline struct audit_record sandbox_record(const struct sandbox *sandbox,
                                                 enum audit_event event, struct verdict verdict)
{
    return (struct audit_record){
        .event = event,
        .policy = policy_hash(sandbox->policy),
        .sandbox = sandbox->name,
        .share = (struct audit_share *)&sandbox->log_share,
        .verdict = verdict.allow ? AUDIT_ALLOW : AUDIT_DENY,
        .reason = verdict.reason,
        .rule = rule_source(verdict.rule),
    };
}

/* Logs a denial, folded with its repeats, and notes it for `run`'s summary (denials.c). */
void sandbox_log_denial(struct sandbox *sandbox, const struct audit_record *record);
