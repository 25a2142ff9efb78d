#include "worker/dns/names.h"

#include <stdio.h>

#include "policy/connection.h"
#include "wire/dns_query.h"
#include "worker/sandbox/remedy.h"

static struct hosts hosts;
static struct resolv_conf search_list;

int names_set_hosts(const struct buf *text)
{
    hosts_free(&hosts);
    return hosts_parse(&hosts, (const char *)buf_data(text), buf_size(text));
}

void names_set_search(const struct resolv_conf *conf)
{
    search_list = *conf;
}

void names_close(void)
{
    hosts_free(&hosts);
}

const struct hosts *names_hosts(void)
{
    return &hosts;
}

const char *names_search_domain(const struct sandbox *sandbox, size_t index)
{
    if (sandbox && sandbox->search)
        return json_string_value(json_array_get(sandbox->search, index));
    return index < search_list.search_count ? search_list.search[index] : NULL;
}

bool names_is_search_domain(const struct sandbox *sandbox, const char *domain)
{
    const char *each;
    for (size_t i = 0; (each = names_search_domain(sandbox, i)); i++) {
        if (strcmp(each, domain) == 0)
            return true;
    }
    return false;
}

/* The first dot at or after `from` that a search domain follows, or NULL. */
static const char *find_search_domain(const struct sandbox *sandbox, const char *from)
{
    const char *dot = strchr(from, '.');
    while (dot && !names_is_search_domain(sandbox, dot + 1))
        dot = strchr(dot + 1, '.');
    return dot;
}

size_t names_stem_size(const struct sandbox *sandbox, const char *host)
{
    const char *dot = find_search_domain(sandbox, host);
    return dot ? (size_t)(dot - host) : 0;
}

/* A client that is denied a name tries it with each search domain, which a wildcard may cover. */
static struct verdict judge_with_stems(const struct sandbox *sandbox, const char *host)
{
    struct verdict verdict = policy_judge_lookup(sandbox->policy, host);
    if (!verdict.allow || rule_names_one_host(verdict.rule))
        return verdict;
    for (const char *dot = find_search_domain(sandbox, host); dot;
         dot = find_search_domain(sandbox, dot + 1)) {
        char stem[NAME_SIZE];
        snprintf(stem, sizeof stem, "%.*s", (int)(dot - host), host);
        struct verdict of_stem = policy_judge_lookup(sandbox->policy, stem);
        if (verdict_forbids(of_stem))
            return of_stem;
    }
    return verdict;
}

struct verdict names_judge_question(const struct sandbox *sandbox, const char *host, uint16_t type)
{
    struct verdict of_host = judge_with_stems(sandbox, host);
    const char *subject = dns_question_subject(host, type);
    if (subject == host || verdict_forbids(of_host))
        return of_host;
    struct verdict of_subject = judge_with_stems(sandbox, subject);
    return verdict_allows_by_rule(of_host) && !verdict_forbids(of_subject) ? of_host : of_subject;
}

static bool is_covered(const struct policy *policy, const char *host, size_t size,
                       const char *domain)
{
    char name[2 * NAME_SIZE];
    snprintf(name, sizeof name, "%.*s%s%s", (int)size, host, *domain ? "." : "", domain);
    return strlen(name) < NAME_SIZE &&
           policy_judge_lookup(policy, name).reason != REASON_NOT_ALLOWED;
}

/* An address would end the client's search, before it has come to the name that was meant. */
bool names_ask_about(const struct sandbox *sandbox, const char *host)
{
    /* These have no public address, and are the usual search domains of guests. */
    static const char *const private[] = {"*.arpa", "*.corp",  "*.home",        "*.internal",
                                          "*.lan",  "*.local", "*.localdomain", NULL};
    const struct policy *policy = sandbox->policy;
    if (!policy_asks_about(policy, host, 0) || !strchr(host, '.') ||
        text_matches_any(host, private))
        return false;
    size_t stem_size = names_stem_size(sandbox, host);
    if (memchr(host, '.', stem_size))
        return false;
    for (const char *dot = strchr(host, '.'); dot; dot = strchr(dot + 1, '.'))
        if (is_covered(policy, host, (size_t)(dot - host), ""))
            return false;
    const char *domain;
    for (size_t i = 0; (domain = names_search_domain(sandbox, i)); i++)
        if (is_covered(policy, host, stem_size ? stem_size : strlen(host), domain) &&
            (stem_size || !remedy_looks_public(host)))
            return false;
    return true;
}
