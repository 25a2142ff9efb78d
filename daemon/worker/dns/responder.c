#include "worker/dns/responder.h"

#include <errno.h>
#include <stdio.h>

#include "policy/sibling.h"
#include "worker/dns/loop_check.h"

enum {
    WAITING_MAX = 2048
};

/* What the current response points to. */
static struct addr kept_addresses[DNS_ADDRESSES_MAX];
static char ede_text[256];

void responder_init(struct responder *responder, struct sandbox *sandbox)
{
    *responder = (struct responder){.sandbox = sandbox};
    given_init(&responder->given);
}

void responder_close(struct responder *responder)
{
    search_close(&responder->search, responder->sandbox);
    given_free(&responder->given);
}

static struct audit_record start_record(const struct responder *responder,
                                        const struct dns_query *query, struct verdict verdict)
{
    static char type[DNS_TYPE_TEXT_SIZE];
    struct audit_record record = sandbox_record(responder->sandbox, AUDIT_DNS, verdict);
    owner_describe(responder->owner, &record);
    if (query && query->name_size > 0) {
        record.host = query->host;
        record.type = dns_query_type(query, type);
    }
    return record;
}

/* The client is told what the log is told. */
static struct dns_response refusal(enum dns_rcode rcode, enum dns_ede ede,
                                   const struct audit_record *record)
{
    snprintf(ede_text, sizeof ede_text, "postern: %s: %s", reason_name(record->reason),
             record->detail ? record->detail : reason_explain(record->reason));
    return (struct dns_response){.rcode = rcode, .ede = ede, .ede_text = ede_text};
}

void responder_log_refusal(struct responder *responder, struct owner *owner, enum reason reason,
                           const char *detail)
{
    responder->owner = owner;
    struct audit_record record = start_record(responder, NULL, (struct verdict){.reason = reason});
    record.detail = detail;
    sandbox_log_denial(responder->sandbox, &record);
}

static struct dns_response refuse_fault(struct responder *responder, const struct dns_query *query)
{
    char name[DNS_NAME_TEXT_SIZE];
    struct audit_record record =
        start_record(responder, query, (struct verdict){.reason = REASON_MALFORMED});
    if (record.host && !record.host[0])
        record.host = dns_query_name(query, name);
    record.detail = query->fault;
    sandbox_log_denial(responder->sandbox, &record);
    return refusal(query->rcode, DNS_EDE_OTHER, &record);
}

/* It carries no SOA, so that no client caches a denial past a change of policy. */
static struct dns_response deny(struct responder *responder, const struct dns_query *query,
                                struct verdict verdict)
{
    struct audit_record record = start_record(responder, query, verdict);
    search_log_denial(&responder->search, responder->sandbox, &record);
    return refusal(DNS_NXDOMAIN, DNS_EDE_BLOCKED, &record);
}

static struct dns_response fail(struct responder *responder, const struct dns_query *query,
                                enum reason reason, const char *detail)
{
    struct audit_record record = start_record(responder, query, (struct verdict){.reason = reason});
    record.detail = detail;
    sandbox_log_denial(responder->sandbox, &record);
    bool outage = reason == REASON_RESOLVE_FAILED;
    return refusal(DNS_SERVFAIL, outage ? DNS_EDE_NO_REACHABLE_AUTHORITY : DNS_EDE_OTHER, &record);
}

/* Not NXDOMAIN: that would speak for the other family too, whose addresses may be permitted. */
static struct dns_response deny_addresses(struct responder *responder,
                                          const struct dns_query *query, const struct addr *removed)
{
    struct audit_record record =
        start_record(responder, query, (struct verdict){.reason = REASON_ADDRESS_NOT_ALLOWED});
    record.upstream.addr = *removed;
    sandbox_log_denial(responder->sandbox, &record);
    return refusal(DNS_NOERROR, DNS_EDE_BLOCKED, &record);
}

static struct dns_response give_addresses(struct responder *responder,
                                          const struct dns_query *query,
                                          const struct answer *answer)
{
    struct sandbox *sandbox = responder->sandbox;
    bool restricted = policy_restriction(sandbox->policy, query->host, "") != NULL;
    size_t count = 0;
    for (size_t i = 0; i < answer->addresses.count; i++) {
        const struct addr *address = &answer->addresses.items[i];
        if (!policy_permits_answer(sandbox->policy, query->host, address, *sandbox->own))
            continue;
        bool is_news = restricted && !given_has(&responder->given, query->host, address);
        if (given_add(&responder->given, query->host, address) < 0)
            return fail(responder, query, REASON_LIMIT, "out of memory");
        /* A browser that gets this answer would reuse any connection that it has to the address. */
        if (is_news)
            sandbox->on_restricted_address(sandbox, address);
        kept_addresses[count++] = *address;
    }
    if (count == 0 && answer->addresses.count > 0)
        return deny_addresses(responder, query, &answer->addresses.items[0]);
    return (struct dns_response){.addresses = {kept_addresses, count}, .ttl_s = answer->ttl_s};
}

static struct dns_response respond(struct responder *responder, const struct dns_query *query,
                                   const struct answer *answer)
{
    switch (answer->status) {
    case ANSWER_FOUND:
        return give_addresses(responder, query, answer);
    case ANSWER_NO_NAME:
        return (struct dns_response){.rcode = DNS_NXDOMAIN};
    case ANSWER_UNLOGGED:
        return fail(responder, query, REASON_AUDIT_UNAVAILABLE, NULL);
    case ANSWER_FAILED:
        break;
    }
    return fail(responder, query, REASON_RESOLVE_FAILED, answer->detail);
}

static bool answer_allowed(struct responder *responder, const struct dns_query *query,
                           struct verdict verdict, struct dns_response *response)
{
    search_note_allowed(&responder->search, query->host);
    struct answer answer = {.status = ANSWER_FOUND};
    if (query->family && !resolver_cached(query->host, query->family, &answer))
        return false;

    *response = respond(responder, query, &answer);
    bool logged_as_refusal = response->ede_text != NULL;
    if (!logged_as_refusal) {
        struct audit_record record = start_record(responder, query, verdict);
        record.detail = query->family ? "answered from the cache" : "this type is not forwarded";
        audit_fold(&record);
    }
    return true;
}

bool responder_answer(struct responder *responder, struct owner *owner,
                      const struct dns_query *query, struct dns_response *response)
{
    responder->owner = owner;
    if (query->fault) {
        *response = refuse_fault(responder, query);
        return true;
    }
    if (probe_returned(query->host)) {
        *response = (struct dns_response){.rcode = DNS_NXDOMAIN};
        return true;
    }
    struct verdict verdict = policy_judge_lookup(responder->sandbox->policy, query->host);
    if (verdict.allow)
        return answer_allowed(responder, query, verdict, response);
    *response = deny(responder, query, verdict);
    return true;
}

static void on_answer(struct lookup *lookup, const struct answer *answer)
{
    struct waiting_query *waiting = CONTAINER_OF(lookup, struct waiting_query, lookup);
    struct responder *responder = waiting->responder;
    struct owner *owner = owner_ref(lookup->owner);
    responder->owner = owner;
    responder_cancel(waiting);

    /* The policy may have been replaced during the wait. */
    const struct dns_query *query = &waiting->query;
    struct verdict verdict = policy_judge_lookup(responder->sandbox->policy, query->host);
    struct dns_response response =
        verdict.allow ? respond(responder, query, answer) : deny(responder, query, verdict);
    owner_unref(owner);
    waiting->on_response(waiting, &response);
}

int responder_wait(struct responder *responder, struct owner *owner, struct waiting_query *waiting,
                   const struct dns_query *query, struct dns_response *response,
                   void (*on_response)(struct waiting_query *waiting,
                                       const struct dns_response *response))
{
    responder->owner = owner;
    if (waiting)
        waiting->lookup.owner = owner;
    int error = waiting ? -EBUSY : -ENOMEM;
    if (waiting && responder->waiting_count < WAITING_MAX)
        error = resolver_lookup(&waiting->lookup, responder->sandbox, query->host, query->family,
                                on_answer);
    if (error == -EDQUOT) {
        *response = fail(responder, query, REASON_LIMIT, waiting->lookup.denial.detail);
        return error;
    }
    if (error < 0) {
        *response = fail(responder, query, REASON_LIMIT,
                         error == -EBUSY ? "too many questions in flight" : "out of memory");
        return error;
    }
    owner_ref(owner);
    waiting->responder = responder;
    waiting->query = *query;
    waiting->on_response = on_response;
    responder->waiting_count++;
    return 0;
}

void responder_cancel(struct waiting_query *waiting)
{
    resolver_cancel(&waiting->lookup);
    owner_unref(waiting->lookup.owner);
    list_remove(&waiting->link);
    waiting->responder->waiting_count--;
}
