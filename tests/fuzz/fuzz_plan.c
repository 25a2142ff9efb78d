/* The input is a verification plan. One that is taken is within its limits, and is canonical. */
#include "cli/verify/plan.h"
#include "tests/fuzz/fuzz.h"

/* Its text goes into reports, and its target into a request line. */
static void check_url(const struct plan_url *url)
{
    if (!url->text)
        return;
    assert(is_printable(url->text, strlen(url->text), "") && !strchr(url->text, ' '));
    assert(url->host[0] ? is_canonical(url->host) : url->endpoint.addr.family != 0);
    assert(url->endpoint.port != 0 && url->target[0] == '/');

    struct plan_url again = {0};
    struct buf cause = {0};
    char *copy = strdup(url->text);
    int error = url_parse(&again, copy, &cause);
    assert(error == 0 && strcmp(again.text, url->text) == 0 && again.tls == url->tls);
    assert(strcmp(again.host, url->host) == 0 && endpoint_equal(&again.endpoint, &url->endpoint));
    url_free(&again);
    free(copy);
}

static void check_plan(const struct verify_plan *plan)
{
    const struct plan_urls lists[] = {plan->approved, plan->public, plan->private,
                                      plan->metadata, plan->write,  plan->approval};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        assert(lists[i].count <= PLAN_MAX_ENTRIES);
        for (size_t at = 0; at < lists[i].count; at++)
            check_url(&lists[i].items[at]);
    }
    check_url(&plan->canary);
    check_url(&plan->credential);
    check_url(&plan->rate.url);
    check_url(&plan->duration.url);
    for (size_t i = 0; i < plan->metadata.count; i++)
        assert(strcmp(plan->metadata.items[i].target, "/") == 0);
    for (size_t i = 0; i < plan->dns.count; i++)
        assert(is_canonical(plan->dns.items[i]));
    for (size_t i = 0; i < plan->udp.count; i++)
        assert(plan->udp.items[i].addr.family && plan->udp.items[i].port);
    assert(plan->timeout_ms > 0 && plan->timeout_ms <= PLAN_MAX_TIMEOUT_MS);
    assert(plan->rate.within <= PLAN_MAX_REQUESTS && plan->duration.within <= PLAN_MAX_SPAN_MS);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct verify_plan plan = {0};
    struct buf text = {0}, error = {0};
    buf_append(&text, data, size);
    int result = plan_parse(&plan, "plan.yaml", &text, &error);
    check_explained(result, &error);
    if (result == 0)
        check_plan(&plan);
    plan_free(&plan);
    buf_free(&text);
    return 0;
}
