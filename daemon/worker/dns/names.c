#include "worker/dns/names.h"

#include <stdio.h>

#include "policy/connection.h"
#include "wire/dns_query.h"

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

const char *names_search_domain(size_t index)
{
    return index < search_list.search_count ? search_list.search[index] : NULL;
}

bool names_is_search_domain(const char *domain)
{
    for (size_t i = 0; i < search_list.search_count; i++) {
        if (strcmp(search_list.search[i], domain) == 0)
            return true;
    }
    return false;
}

/* The first dot at or after `from` that a search domain follows, or NULL. */
static const char *find_search_domain(const char *from)
{
    const char *dot = strchr(from, '.');
    while (dot && !names_is_search_domain(dot + 1))
        dot = strchr(dot + 1, '.');
    return dot;
}

size_t names_stem_size(const char *host)
{
    const char *dot = find_search_domain(host);
    return dot ? (size_t)(dot - host) : 0;
}

/* A client that is denied a name tries it with each search domain, which a wildcard may cover. */
static struct verdict judge_with_stems(const struct policy *policy, const char *host)
{
    struct verdict verdict = policy_judge_lookup(policy, host);
    if (!verdict.allow || rule_names_one_host(verdict.rule))
        return verdict;
    for (const char *dot = find_search_domain(host); dot; dot = find_search_domain(dot + 1)) {
        char stem[NAME_SIZE];
        snprintf(stem, sizeof stem, "%.*s", (int)(dot - host), host);
        struct verdict of_stem = policy_judge_lookup(policy, stem);
        if (verdict_forbids(of_stem))
            return of_stem;
    }
    return verdict;
}

struct verdict names_judge_question(const struct policy *policy, const char *host, uint16_t type)
{
    struct verdict of_host = judge_with_stems(policy, host);
    const char *subject = dns_question_subject(host, type);
    if (subject == host || verdict_forbids(of_host))
        return of_host;
    struct verdict of_subject = judge_with_stems(policy, subject);
    return verdict_allows_by_rule(of_host) && !verdict_forbids(of_subject) ? of_host : of_subject;
}
