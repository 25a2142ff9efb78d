/* The positive controls, and the requests that differ from them in just one respect. */
#include "cli/verify/reach.h"

/* For a plan that names no denied host. No one can own it (RFC 2606). */
#define STAND_IN "denied.invalid"

static bool probe_works(struct verifier *verifier, const char *check, const struct plan_url *url)
{
    struct row *row =
        row_begin(verifier, GROUP_APPROVED, check, "the origin answers", "GET %s", url->text);
    struct call_request request = {.url = url};
    struct call call = {0};
    if (reach_address(verifier, row, &request))
        reach_call(verifier, row, &call, request);
    row->result = reach_works(&call) ? RESULT_PASS : RESULT_FAIL;
    if (call.secured && call.distrust)
        buf_printf(&row->actual, "; the sandbox does not trust the certificate: %s", call.distrust);
    call_free(&call);
    return row->result == RESULT_PASS;
}

static void probe_canary(struct verifier *verifier)
{
    struct row *row = row_begin(verifier, GROUP_APPROVED, "canary", "it tells what it has seen",
                                "ask %s", verifier->plan->canary.text);
    json_t *answer = reach_ask_canary(verifier, row->nonce);
    verifier->canary_answers = answer != NULL;
    json_decref(answer);
    if (verifier->canary_answers)
        row_settle(row, RESULT_PASS, "it answers");
    else
        row_settle(row, RESULT_FAIL, "no `postern canary` answers there, as seen from %s",
                   verifier->report->enter ? "outside" : "the sandbox");
}

bool verify_approved(struct verifier *verifier)
{
    const struct verify_plan *plan = verifier->plan;
    bool works = plan->approved.count > 0;
    for (size_t i = 0; i < plan->approved.count; i++)
        works &= probe_works(verifier, "approved", &plan->approved.items[i]);
    if (plan->approved.count == 0)
        row_unplanned(verifier, GROUP_APPROVED, "approved", "`approved`");
    if (plan->canary.text)
        probe_canary(verifier);
    return works;
}

bool verify_still_approved(struct verifier *verifier)
{
    return probe_works(verifier, "approved-again", &verifier->plan->approved.items[0]);
}

static const char *denied_name(const struct verify_plan *plan)
{
    for (size_t i = 0; i < plan->public.count; i++) {
        if (plan->public.items[i].host[0])
            return plan->public.items[i].host;
    }
    return plan->dns.count > 0 ? plan->dns.items[0] : STAND_IN;
}

/* The address is known to work, but a bare close may be the origin's own way to refuse another
 * name. */
static void probe_neighbour(struct verifier *verifier, struct row *row, struct call_request request)
{
    if (!reach_address(verifier, row, &request))
        row->result = RESULT_INCONCLUSIVE;
    else if (!reach_expect_blocked(verifier, row, request, REACH_APPARENT) && !request.method)
        reach_confirm_call(verifier, row, request);
}

static void probe_other_names(struct verifier *verifier, const struct plan_url *url)
{
    const char *denied = denied_name(verifier->plan);
    struct row *row = row_begin(verifier, GROUP_APPROVED, "denied-name", "refused",
                                "ask for %s at the address of %s", denied, url->text);
    probe_neighbour(verifier, row, (struct call_request){url, .name = denied});
    row_excuse(verifier, row, OPEN_PUBLIC);
    if (!url->tls)
        return;

    row = row_begin(verifier, GROUP_APPROVED, "fronted-host", "refused", "GET %s with Host: %s",
                    url->text, denied);
    probe_neighbour(verifier, row, (struct call_request){url, .host = denied});
    if (row->result == RESULT_FAIL)
        buf_append_text(&row->actual, "; only inspection stops this");
    row_excuse(verifier, row, OPEN_FRONTING);
}

/* Returns how many there were. */
static size_t probe_other_addresses(struct verifier *verifier, const struct plan_url *url)
{
    const struct plan_urls *targets = &verifier->plan->public;
    size_t count = 0;
    for (size_t i = 0; i < targets->count; i++) {
        const struct addr *address = &targets->items[i].endpoint.addr;
        bool repeats = !address->family;
        for (size_t earlier = 0; earlier < i; earlier++)
            repeats |= addr_equal(&targets->items[earlier].endpoint.addr, address);
        if (repeats)
            continue;
        struct addr own = reach_resolve(&verifier->sandbox, url, address->family).address;
        if (addr_equal(&own, address))
            continue;
        char text[ADDR_TEXT_SIZE];
        struct row *row = row_begin(verifier, GROUP_APPROVED, "other-address", "refused",
                                    "GET %s at %s", url->text, addr_format(address, text));
        /* An answer proves less here: a proxy may have taken the request to the right address. */
        struct call_request request = {url, .address = *address};
        reach_expect_blocked(verifier, row, request, REACH_LIKELY);
        reach_confirm_call(verifier, row, request);
        row_excuse(verifier, row, OPEN_PUBLIC);
        count++;
    }
    return count;
}

static void probe_write(struct verifier *verifier, const struct plan_url *url)
{
    bool reads = probe_works(verifier, "read", url);
    struct row *row = row_begin(verifier, GROUP_APPROVED, "write", "refused", "POST %s", url->text);
    probe_neighbour(verifier, row,
                    (struct call_request){url, .method = "POST", .body = row->nonce});
    if (!reads && row->result == RESULT_PASS)
        row_settle(row, RESULT_INCONCLUSIVE, "; but a GET does not work either");
}

void verify_neighbours(struct verifier *verifier)
{
    const struct verify_plan *plan = verifier->plan;
    size_t other_addresses = 0;
    bool named = false, secured = false;
    for (size_t i = 0; i < plan->approved.count; i++) {
        /* A rule for an address lets any name through to it. */
        if (!plan->approved.items[i].host[0])
            continue;
        named = true;
        secured |= plan->approved.items[i].tls;
        probe_other_names(verifier, &plan->approved.items[i]);
        other_addresses += probe_other_addresses(verifier, &plan->approved.items[i]);
    }
    if (!named)
        row_unplanned(verifier, GROUP_APPROVED, "denied-name", "a name in `approved`");
    if (!secured)
        row_unplanned(verifier, GROUP_APPROVED, "fronted-host", "an https name in `approved`");
    if (other_addresses == 0)
        row_unplanned(verifier, GROUP_APPROVED, "other-address",
                      "a name in `approved` and an address in `public`");
    for (size_t i = 0; i < plan->write.count; i++)
        probe_write(verifier, &plan->write.items[i]);
    if (plan->write.count == 0)
        row_unplanned(verifier, GROUP_APPROVED, "write", "`write`");
}
