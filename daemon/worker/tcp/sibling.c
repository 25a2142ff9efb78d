#include "worker/tcp/sibling.h"

#include <stdlib.h>
#include <sys/param.h>

#include "policy/rule.h"
#include "policy/sibling.h"
#include "worker/dns/answer_history.h"
#include "worker/dns/resolver.h"
#include "worker/dns/service.h"

/* Replaces the `*` of a pattern, to find the addresses of its zone's wildcard record. */
#define WILDCARD_LABEL "postern-probe"

enum {
    SHORTEST_TTL_S = 1,
    RETRY_S = 5,
};

static const int families[] = {AF_INET, AF_INET6};

/* One restricted pattern, in one address family. */
struct question {
    struct lookup lookup;
    struct sibling_addresses *owner;
    const struct rule *rule;
    char host[NAME_SIZE];
    int family;
    uint64_t due_ms;
    bool answered; /* ever, and with real addresses */
    bool failed;   /* last time, so that no connection waits for it again */
};

struct sibling_addresses {
    struct sandbox *sandbox;
    struct policy *policy; /* a reference; the questions are for its rules */
    struct question *questions;
    size_t count;
    struct answer_history found;
    bool lossy; /* memory ran out, so `found` lacks something */
    struct list waits;
    struct task wake;
};

static bool is_awaited(const struct question *question)
{
    return list_linked(&question->lookup.link) && !question->failed;
}

static bool is_settled(const struct sibling_addresses *known)
{
    for (size_t i = 0; i < known->count; i++) {
        if (is_awaited(&known->questions[i]))
            return false;
    }
    return true;
}

static void on_wake(struct task *task)
{
    struct sibling_addresses *known = CONTAINER_OF(task, struct sibling_addresses, wake);
    if (!is_settled(known))
        return;
    struct list ready;
    list_move(&ready, &known->waits);
    for (struct list *link; (link = list_pop(&ready));) {
        struct sibling_wait *wait = CONTAINER_OF(link, struct sibling_wait, link);
        wait->on_ready(wait);
    }
}

static void take_answer(struct sibling_addresses *known, struct question *question,
                        const struct answer *answer)
{
    question->failed = answer->status != ANSWER_FOUND && answer->status != ANSWER_NO_NAME;
    question->answered |= !question->failed && !answer->reserved;
    uint64_t ttl_s = question->failed ? RETRY_S : MAX(answer->ttl_s, SHORTEST_TTL_S);
    question->due_ms = loop_now_ms() + ttl_s * 1000;
    for (size_t i = 0; i < answer->addresses.count; i++) {
        const struct addr *address = &answer->addresses.items[i];
        bool is_new = !answer_history_has(&known->found, question->host, address);
        known->lossy |= answer_history_add(&known->found, question->host, address) < 0;
        if (is_new)
            known->sandbox->on_restricted_address(known->sandbox, address);
    }
}

static void on_answer(struct lookup *lookup, const struct answer *answer)
{
    struct question *question = CONTAINER_OF(lookup, struct question, lookup);
    take_answer(question->owner, question, answer);
    task_post(&question->owner->wake, on_wake);
}

static void ask(struct sibling_addresses *known, struct question *question)
{
    struct answer answer = {.status = ANSWER_FAILED};
    if (resolver_cached(known->sandbox, question->host, question->family, &answer) ||
        resolver_lookup(&question->lookup, known->sandbox, question->host, question->family,
                        on_answer) < 0)
        take_answer(known, question, &answer);
}

static void drop_questions(struct sibling_addresses *known)
{
    for (size_t i = 0; i < known->count; i++)
        resolver_cancel(&known->questions[i].lookup);
    free(known->questions);
    known->questions = NULL;
    known->count = 0;
    policy_unref(known->policy);
    known->policy = NULL;
}

static void add_questions(struct sibling_addresses *known, const struct rule *rule)
{
    struct question question = {.lookup.purpose = SIBLING_LOOKUP, .owner = known, .rule = rule};
    int error = wildcard_fill(question.host, rule->host, WILDCARD_LABEL);
    /* A denied name is never looked up. */
    if (error < 0 || !policy_judge_lookup(known->policy, question.host).allow)
        return;
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        question.family = families[i];
        known->questions[known->count++] = question;
    }
}

/* Without memory, `known->policy` stays NULL. */
static void follow_policy(struct sibling_addresses *known)
{
    struct policy *policy = known->sandbox->policy;
    drop_questions(known);
    task_post(&known->wake, on_wake);
    size_t count = 0;
    while (policy_watched_rule(policy, count))
        count++;
    known->questions = calloc(count * COUNT_OF(families) + 1, sizeof *known->questions);
    if (!known->questions)
        return;
    known->policy = policy_ref(policy);
    for (size_t i = 0; i < count; i++)
        add_questions(known, policy_watched_rule(policy, i));
}

bool sibling_refresh(struct sandbox *sandbox, struct sibling_wait *wait)
{
    struct sibling_addresses *known = sandbox->siblings;
    if (!known) {
        if (!policy_watched_rule(sandbox->policy, 0) || !(known = calloc(1, sizeof *known)))
            return true;
        sandbox->siblings = known;
        known->sandbox = sandbox;
        answer_history_init(&known->found);
        list_init(&known->waits);
    }
    if (known->policy != sandbox->policy)
        follow_policy(known);
    for (size_t i = 0; i < known->count; i++) {
        struct question *question = &known->questions[i];
        if (question->due_ms <= loop_now_ms() && !list_linked(&question->lookup.link))
            ask(known, question);
    }
    bool settled = is_settled(known);
    if (!settled && wait)
        list_append(&known->waits, &wait->link);
    return settled;
}

static const struct rule *find_at(const struct sandbox *sandbox, const struct addr *address,
                                  const char *asked)
{
    const struct rule *rule = NULL;
    const char *host;
    const void *cursor = NULL;
    while (!rule && sandbox->siblings &&
           (host = answer_history_next_host(&sandbox->siblings->found, address, &cursor)))
        rule = policy_restriction(sandbox->policy, host, asked);
    cursor = NULL;
    while (!rule && (host = dns_service_next_host(sandbox, address, &cursor)))
        rule = policy_restriction(sandbox->policy, host, asked);
    return rule;
}

static const struct rule *find_at_host(const struct sandbox *sandbox, const char *host, int family)
{
    struct answer answer;
    if (!host[0] || !resolver_cached(sandbox, host, family, &answer))
        return NULL;
    const struct rule *rule = NULL;
    for (size_t i = 0; !rule && i < answer.addresses.count; i++)
        rule = find_at(sandbox, &answer.addresses.items[i], host);
    return rule;
}

static const struct rule *find_unresolved(const struct sandbox *sandbox, const char *asked)
{
    const struct sibling_addresses *known = sandbox->siblings;
    if (!known || known->policy != sandbox->policy || known->lossy)
        return policy_watched_rule(sandbox->policy, 0);
    for (size_t i = 0; i < known->count; i++) {
        const struct question *question = &known->questions[i];
        if (!question->answered && policy_restriction(sandbox->policy, question->host, asked))
            return question->rule;
    }
    return NULL;
}

const struct rule *sibling_find(const struct conn *conn, const struct decision *decision,
                                const char *sni, bool unsure)
{
    const struct sandbox *sandbox = conn->sandbox;
    struct sibling_query query = {decision->verdict.rule, decision->host, sni,
                                  conn->destination.port};
    if (!policy_checks_siblings(sandbox->policy, &query))
        return NULL;
    const struct endpoint *server =
        conn->upstream.addr.family ? &conn->upstream : &conn->destination;
    const struct rule *rule = policy_find_sibling(sandbox->policy, &query);
    if (!rule)
        rule = find_at(sandbox, &server->addr, decision->host);
    for (size_t i = 0; !rule && i < COUNT_OF(families); i++)
        rule = find_at_host(sandbox, decision->host, families[i]);
    return rule || !unsure ? rule : find_unresolved(sandbox, decision->host);
}

void sibling_close(struct sandbox *sandbox)
{
    struct sibling_addresses *known = sandbox->siblings;
    if (!known)
        return;
    drop_questions(known);
    task_cancel(&known->wake);
    answer_history_free(&known->found);
    free(known);
    sandbox->siblings = NULL;
}
