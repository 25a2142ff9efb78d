/* Decides, logs and answers one sandbox's queries, whatever carried them. */
#pragma once

#include <stddef.h>

#include "base/list.h"
#include "wire/dns_query.h"
#include "worker/dns/answer_history.h"
#include "worker/dns/resolver.h"
#include "worker/dns/search.h"
#include "worker/sandbox/sandbox.h"

struct responder {
    struct sandbox *sandbox;
    const struct owner *owner; /* of the query in hand: each call into this file sets it */
    struct given given;
    struct search search;
    size_t waiting_count;
};

/* A query that waits for the resolver. Its transport allocates it, and keeps it in a list. */
struct waiting_query {
    struct list link;
    struct responder *responder;
    struct lookup lookup;
    struct dns_query query;
    void (*on_response)(struct waiting_query *waiting, const struct dns_response *response);
};

void responder_init(struct responder *responder, struct sandbox *sandbox);
void responder_close(struct responder *responder);

/*
 * Fills `response` if that takes no upstream, as for any query with a fault. Every response is
 * valid until the next call into this file.
 */
bool responder_answer(struct responder *responder, struct owner *owner,
                      const struct dns_query *query, struct dns_response *response);

/*
 * For a query that responder_answer() left. `waiting` is zeroed, or NULL if it could not be
 * allocated. On failure, `response` is filled instead. `on_response` is called once, never before
 * this returns, with `waiting` out of its list and ready to be freed.
 */
int responder_wait(struct responder *responder, struct owner *owner, struct waiting_query *waiting,
                   const struct dns_query *query, struct dns_response *response,
                   void (*on_response)(struct waiting_query *waiting,
                                       const struct dns_response *response));
void responder_cancel(struct waiting_query *waiting);

/* Logs a refusal that concerns no one name. */
void responder_log_refusal(struct responder *responder, struct owner *owner, enum reason reason,
                           const char *detail);
