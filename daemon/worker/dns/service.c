/* Decides, logs and answers one sandbox's queries, whatever carried them. */
#include "worker/dns/service.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "policy/sibling.h"
#include "worker/dns/names.h"
#include "worker/dns/reserved.h"
#include "worker/dns/resolver.h"
#include "worker/dns/responder.h"
#include "worker/dns/upstream.h"
#include "worker/sandbox/denials.h"

enum {
    WAITING_MAX = 2048
};

struct waiting_request {
    struct list link;
    struct lookup lookup;
    struct dns_request request; /* it holds a reference to the owner */
};

/* What the current response points to. */
static struct addr kept_addresses[DNS_ADDRESSES_MAX];
static char ede_text[256];

static struct sandbox *sandbox_of(const struct dns_request *request)
{
    return request->client->service->sandbox;
}

static struct verdict judge(const struct dns_request *request)
{
    return names_judge_question(sandbox_of(request), request->query.host, request->query.type);
}

static struct audit_record start_record(const struct dns_request *request, struct verdict verdict)
{
    static char type[DNS_TYPE_TEXT_SIZE];
    struct audit_record record = sandbox_record(sandbox_of(request), AUDIT_DNS, verdict);
    owner_describe(request->owner, &record);
    if (request->query.name_size > 0) {
        record.host = request->query.host;
        record.type = dns_query_type(&request->query, type);
    }
    return record;
}

void responder_log_refusal(struct dns_service *service, const struct owner *owner,
                           enum reason reason, const char *detail)
{
    struct audit_record record =
        sandbox_record(service->sandbox, AUDIT_DNS, (struct verdict){.reason = reason});
    owner_describe(owner, &record);
    record.detail = detail;
    sandbox_log_denial(service->sandbox, &record);
}

/* The client is told what the log is told. */
static struct dns_response refusal(enum dns_rcode rcode, enum dns_ede ede,
                                   const struct audit_record *record)
{
    snprintf(ede_text, sizeof ede_text, "postern: %s: %s", reason_name(record->reason),
             record->detail ? record->detail : reason_explain(record->reason));
    return (struct dns_response){.rcode = rcode, .ede = ede, .ede_text = ede_text};
}

static struct dns_response refuse_fault(const struct dns_request *request)
{
    char name[DNS_NAME_TEXT_SIZE];
    struct audit_record record =
        start_record(request, (struct verdict){.reason = REASON_MALFORMED});
    if (record.host && !record.host[0])
        record.host = dns_query_name(&request->query, name);
    record.detail = request->query.fault;
    sandbox_log_denial(sandbox_of(request), &record);
    return refusal(request->query.rcode, DNS_EDE_OTHER, &record);
}

static bool is_quiet(const struct dns_request *request)
{
    struct audit_record asker = {0};
    owner_describe(request->owner, &asker);
    return policy_is_quiet(sandbox_of(request)->policy, request->query.host, asker.exe);
}

/* It carries no SOA, so that no client caches a denial past a change of policy. */
static struct dns_response deny(const struct dns_request *request, struct verdict verdict)
{
    struct audit_record record = start_record(request, verdict);
    if (is_quiet(request))
        search_log_quietly(&request->client->service->search, &record);
    else
        search_log_denial(&request->client->service->search, sandbox_of(request), &record,
                          dns_question_subject(record.host, request->query.type));
    return refusal(DNS_NXDOMAIN, DNS_EDE_BLOCKED, &record);
}

static struct dns_response fail(const struct dns_request *request, enum reason reason,
                                const char *detail)
{
    struct audit_record record = start_record(request, (struct verdict){.reason = reason});
    record.detail = detail;
    bool outage = reason == REASON_RESOLVE_FAILED;
    /* Clients such as apt try SRV first, and do without it. */
    if (outage && request->query.type == DNS_TYPE_SRV)
        audit_fold(&record);
    else
        sandbox_log_denial(sandbox_of(request), &record);
    return refusal(DNS_SERVFAIL, outage ? DNS_EDE_NO_REACHABLE_AUTHORITY : DNS_EDE_OTHER, &record);
}

/* Not NXDOMAIN: that would speak for the other family too, whose addresses may be permitted. */
static struct dns_response deny_addresses(const struct dns_request *request,
                                          const struct addr *removed)
{
    struct audit_record record =
        start_record(request, (struct verdict){.reason = REASON_ADDRESS_NOT_ALLOWED});
    record.upstream.addr = *removed;
    sandbox_log_denial(sandbox_of(request), &record);
    return refusal(DNS_NOERROR, DNS_EDE_BLOCKED, &record);
}

static struct dns_response give_addresses(const struct dns_request *request,
                                          const struct answer *answer)
{
    struct sandbox *sandbox = sandbox_of(request);
    struct answer_history *history = &request->client->service->history;
    const char *host = request->query.host;
    size_t count = 0;
    for (size_t i = 0; i < answer->addresses.count; i++) {
        const struct addr *address = &answer->addresses.items[i];
        struct addr chosen;
        if (answer->reserved) {
            if (reserved_choose(&chosen, host, history) < 0)
                return fail(request, REASON_LIMIT, "no reserved address is free");
            address = &chosen;
        } else if (!policy_permits_answer(sandbox->policy, host, address, *sandbox->own)) {
            continue;
        }
        if (dns_service_give(sandbox, host, address) < 0)
            return fail(request, REASON_LIMIT, "out of memory");
        kept_addresses[count++] = *address;
    }
    if (answer->addresses.count > 0) {
        search_note_resolved(&request->client->service->search, sandbox, host);
        denials_note_resolved(sandbox, host);
    }
    if (count == 0 && answer->addresses.count > 0)
        return deny_addresses(request, &answer->addresses.items[0]);
    return (struct dns_response){.addresses = {kept_addresses, count}, .ttl_s = answer->ttl_s};
}

/* It is no denial, so only `run`'s summary hears of it. */
static void note_no_name(const struct dns_request *request)
{
    struct audit_record record =
        start_record(request, (struct verdict){.reason = REASON_RESOLVE_FAILED});
    record.detail = "the DNS server knows no such name";
    if (request->query.family)
        denials_note(sandbox_of(request), &record);
}

static struct dns_response respond(const struct dns_request *request, const struct answer *answer)
{
    switch (answer->status) {
    case ANSWER_FOUND:
        if (request->query.family)
            return give_addresses(request, answer);
        return (struct dns_response){.records = answer->records, .ttl_s = answer->ttl_s};
    case ANSWER_NO_NAME:
        note_no_name(request);
        return (struct dns_response){.rcode = DNS_NXDOMAIN};
    case ANSWER_UNLOGGED:
        return fail(request, REASON_AUDIT_UNAVAILABLE, NULL);
    case ANSWER_FAILED:
        break;
    }
    return fail(request, REASON_RESOLVE_FAILED, answer->detail);
}

static void free_waiting(struct waiting_request *waiting)
{
    resolver_cancel(&waiting->lookup);
    list_remove(&waiting->link);
    waiting->request.client->waiting_count--;
    waiting->request.client->service->waiting_count--;
    owner_unref(waiting->request.owner);
    free(waiting);
}

static void on_answer(struct lookup *lookup, const struct answer *answer)
{
    struct waiting_request *waiting = CONTAINER_OF(lookup, struct waiting_request, lookup);
    struct dns_request *request = &waiting->request;
    /* The policy may have been replaced during the wait. */
    struct verdict verdict = judge(request);
    struct dns_response response =
        verdict.allow ? respond(request, answer) : deny(request, verdict);
    request->client->on_response(request, &response);
    free_waiting(waiting);
}

/* On failure, fills `response`. */
static int ask_resolver(const struct dns_request *request, struct dns_response *response)
{
    struct dns_client *client = request->client;
    struct waiting_request *waiting = malloc(sizeof *waiting);
    if (!waiting) {
        *response = fail(request, REASON_LIMIT, "out of memory");
        return -ENOMEM;
    }
    *waiting = (struct waiting_request){.lookup.owner = request->owner, .request = *request};
    int error = -EBUSY;
    if (client->service->waiting_count < WAITING_MAX)
        error = resolver_ask(&waiting->lookup, sandbox_of(request), request->query.host,
                             request->query.type, on_answer);
    if (error < 0) {
        const char *detail = error == -EBUSY ? "too many questions in flight" : "out of memory";
        *response =
            fail(request, REASON_LIMIT, error == -EDQUOT ? waiting->lookup.denial.detail : detail);
        free(waiting);
        return error;
    }
    owner_ref(request->owner);
    list_append(&client->waiting, &waiting->link);
    client->waiting_count++;
    client->service->waiting_count++;
    return 0;
}

/* Returns as responder_serve() does. */
static bool serve_allowed(const struct dns_request *request, struct verdict verdict,
                          struct dns_response *response)
{
    const struct dns_query *query = &request->query;
    search_note_allowed(&request->client->service->search,
                        dns_question_subject(query->host, query->type));
    struct answer answer = {.status = ANSWER_FOUND};
    const char *source = "this type is not forwarded";
    if (dns_type_name(query->type) &&
        !(source = resolver_recall(sandbox_of(request), query->host, query->type, &answer)))
        return ask_resolver(request, response) < 0;

    *response = respond(request, &answer);
    bool logged_as_refusal = response->ede_text != NULL;
    if (!logged_as_refusal) {
        struct audit_record record = start_record(request, verdict);
        record.detail = source;
        audit_fold(&record);
    }
    return true;
}

/* For a name that is not to be resolved: the one address, if it is of the question's family. */
static struct dns_response stand_in(const struct dns_request *request, struct addr address,
                                    const char *detail)
{
    struct audit_record record = start_record(request, (struct verdict){0});
    record.verdict = AUDIT_NO_VERDICT;
    record.detail = detail;
    audit_fold(&record);
    kept_addresses[0] = address;
    return (struct dns_response){
        .addresses = {kept_addresses, request->query.family == address.family},
        .ttl_s = RESERVED_TTL_S};
}

/* Browsers ask for an HTTPS record too, and NXDOMAIN would speak for the address as well. */
static bool awaits_approval(const struct dns_request *request, struct addr *address)
{
    const struct dns_query *query = &request->query;
    return (query->family || !dns_type_name(query->type)) &&
           names_ask_about(sandbox_of(request), query->host) && !is_quiet(request) &&
           dns_service_reserve(sandbox_of(request), query->host, address) == 0;
}

bool responder_serve(struct dns_request *request, const uint8_t *message, size_t size,
                     struct dns_response *response)
{
    struct dns_query *query = &request->query;
    if (dns_query_parse(query, message, size) < 0) {
        responder_log_refusal(request->client->service, request->owner, REASON_MALFORMED,
                              query->fault);
        return false;
    }
    if (query->fault) {
        *response = refuse_fault(request);
        return true;
    }
    if (upstream_take_loop_check(query->host, request->server)) {
        *response = (struct dns_response){.rcode = DNS_NXDOMAIN};
        return true;
    }
    if (strcmp(query->host, INTERNAL_HOST) == 0) {
        *response = stand_in(request, reserved_internal(query->family), "postern's own name");
        return true;
    }
    struct verdict verdict = judge(request);
    if (verdict.allow)
        return serve_allowed(request, verdict, response);
    struct addr address;
    *response =
        awaits_approval(request, &address)
            ? stand_in(request, address, "a reserved address, until a person approves the host")
            : deny(request, verdict);
    return true;
}

void responder_add(struct dns_service *service, struct dns_client *client)
{
    client->service = service;
    list_init(&client->waiting);
    list_append(&service->clients, &client->link);
}

void responder_remove(struct dns_client *client)
{
    list_each (link, &client->waiting)
        free_waiting(CONTAINER_OF(link, struct waiting_request, link));
    list_remove(&client->link);
}

int dns_service_open(struct sandbox *sandbox, const int *sockets, size_t count)
{
    struct dns_service *service = sandbox->dns = calloc(1, sizeof *service);
    int error = service ? 0 : -ENOMEM;
    if (service) {
        service->sandbox = sandbox;
        answer_history_init(&service->history);
        list_init(&service->clients);
    }
    for (size_t i = 0; i < count; i++) {
        if (error < 0)
            close(sockets[i]);
        else
            error = dns_service_add_udp(service, sockets[i]);
    }
    if (error < 0)
        dns_service_close(sandbox);
    return error;
}

void dns_service_stop_listening(struct sandbox *sandbox)
{
    list_each (link, &sandbox->dns->clients) {
        struct dns_client *client = CONTAINER_OF(link, struct dns_client, link);
        client->stop_reading(client);
    }
    answer_history_detach(&sandbox->dns->history);
}

void dns_service_keep_answers(struct sandbox *sandbox, int fd)
{
    answer_history_attach(&sandbox->dns->history, fd);
}

void dns_service_close(struct sandbox *sandbox)
{
    struct dns_service *service = sandbox->dns;
    if (!service)
        return;
    list_each (link, &service->clients) {
        struct dns_client *client = CONTAINER_OF(link, struct dns_client, link);
        client->close(client);
    }
    resolver_forget(sandbox);
    search_close(&service->search, sandbox);
    answer_history_free(&service->history);
    free(service);
    sandbox->dns = NULL;
}

int dns_service_give(struct sandbox *sandbox, const char *host, const struct addr *address)
{
    struct answer_history *history = &sandbox->dns->history;
    bool is_new = !answer_history_has(history, host, address) &&
                  policy_restriction(sandbox->policy, host, "");
    int error = answer_history_add(history, host, address);
    /* A browser that gets this answer would reuse any connection that it has to the address. */
    if (error >= 0 && is_new)
        sandbox->on_restricted_address(sandbox, address);
    return error;
}

int dns_service_reserve(struct sandbox *sandbox, const char *host, struct addr *address)
{
    int error = reserved_choose(address, host, &sandbox->dns->history);
    return error < 0 ? error : answer_history_add(&sandbox->dns->history, host, address);
}

bool dns_service_gave(const struct sandbox *sandbox, const char *host, const struct addr *address)
{
    return (sandbox->dns && answer_history_has(&sandbox->dns->history, host, address)) ||
           hosts_has(names_hosts(), host, address);
}

const char *dns_service_next_host(const struct sandbox *sandbox, const struct addr *address,
                                  const void **cursor)
{
    const char *host = NULL;
    if (sandbox->dns && !hosts_owns_cursor(names_hosts(), *cursor))
        host = answer_history_next_host(&sandbox->dns->history, address, cursor);
    return host ? host : hosts_next_name(names_hosts(), address, cursor);
}
