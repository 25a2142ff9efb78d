#include "cli/answer.h"

#include <stdlib.h>
#include <string.h>

#include "cli/surface/bypass.h"
#include "policy/localhost.h"
#include "policy/sibling.h"

/* The proxy's steps, in its order. The policy may be for another machine, so none is "own". */
static struct verdict judge(const struct policy *policy, const struct policy_target *target,
                            bool *by_shortcut)
{
    const struct addr_list own = {0};
    const struct endpoint *destination = &target->destination;
    if (!target->host[0])
        return policy_judge_address(policy, target->protocol, destination, own);

    struct verdict by_name =
        policy_judge_name(policy, target->host, destination->port, target->protocol, false);
    if (!destination->addr.family)
        return by_name;
    struct verdict by_address = policy_judge_address(policy, PROTOCOL_TCP, destination, own);
    /* A stream that is neither TLS nor HTTP has no name in it for a deny rule to match. */
    if (by_name.reason == REASON_DENIED)
        return target->protocol == PROTOCOL_TCP && by_address.allow ? by_address : by_name;
    *by_shortcut = by_address.rule && by_address.allow &&
                   (target->protocol == PROTOCOL_TCP
                        ? !rule_limits(by_name.rule)
                        : !policy_name_prevails(policy, by_address.rule, by_name, target->host,
                                                destination->port, target->protocol));
    if (*by_shortcut || by_address.reason == REASON_DENIED)
        return by_address;
    return by_name.allow ? policy_judge_upstream(policy, by_name.rule, destination, own) : by_name;
}

static void judge_request(struct answer *answer, const struct policy *policy,
                          const struct question *question)
{
    const struct policy_target *target = &question->target;
    uint16_t port = target->destination.port;
    answer->verdict = policy_judge_request(policy, target->host, port, target->protocol,
                                           &question->request, &answer->detail);
    if (!answer->verdict.allow && !answer->detail)
        policy_describe_requests(&answer->permitted, policy, target->host, port, target->protocol);
}

/* For a request that is read for the sake of another host's rule. */
static void bar_request(struct answer *answer, const struct question *question)
{
    answer->detail = policy_bars_request(&question->request);
    if (answer->detail)
        answer->verdict = (struct verdict){false, REASON_METHOD_NOT_ALLOWED, answer->verdict.rule};
}

/* Leaves `out` empty where no --allow would help, or one would undo the host's restrictions. */
static void suggest(struct buf *out, const struct policy *policy,
                    const struct policy_target *target, struct verdict verdict)
{
    const char *host = target->host[0] ? target->host : NULL;
    if (host && policy_has_request_rules(policy, host))
        return;
    if (verdict.reason == REASON_NOT_ALLOWED ||
        (verdict.reason == REASON_ADDRESS_NOT_ALLOWED && !host))
        policy_suggest(out, host, &target->destination, target->protocol);
}

/* Plain HTTP is read under any rule for its name, unless that is `protocol: tcp`. */
static bool is_read_as_http(const struct policy *policy, const struct policy_target *target)
{
    struct verdict unread =
        policy_judge_name(policy, target->host, target->destination.port, PROTOCOL_TCP, false);
    return target->protocol == PROTOCOL_HTTP && !(unread.allow && unread.rule);
}

/* The name `localhost` and its addresses stand for each other. */
static void complete_localhost(struct policy_target *target, const struct policy *policy)
{
    struct endpoint *destination = &target->destination;
    if (!target->host[0] && target->protocol == PROTOCOL_TCP &&
        addr_list_has(localhost_addresses, &destination->addr)) {
        struct verdict named =
            policy_judge_name(policy, LOCALHOST, destination->port, PROTOCOL_TCP, false);
        if (named.allow && named.rule)
            memcpy(target->host, LOCALHOST, sizeof LOCALHOST);
    }
    if (destination->addr.family || !localhost_covers(target->host))
        return;
    for (size_t i = 0; i < localhost_addresses.count && !destination->addr.family; i++) {
        struct endpoint each = {localhost_addresses.items[i], destination->port};
        if (policy_judge_address(policy, PROTOCOL_TCP, &each, (struct addr_list){0}).allow)
            *destination = each;
    }
}

/* The daemon knows the address of a name under a wildcard once the sandbox has been given it. */
static const struct rule *restriction_at(const struct policy *policy,
                                         const struct policy_target *target)
{
    const struct rule *rule = policy_restriction(policy, target->host, "");
    if (!rule || !policy_judge_lookup(policy, target->host).allow)
        return NULL;
    bool known = rule->host[0] != '*' ||
                 policy_permits_answer(policy, target->host, &target->destination.addr,
                                       (struct addr_list){0});
    return known ? rule : NULL;
}

/* As worker/tcp/sibling.c, which knows addresses. Here only the target is known to have its own. */
static void judge_sibling(struct answer *answer, const struct policy *policy,
                          const struct policy_target *target, bool by_shortcut)
{
    const struct rule *rule = answer->verdict.rule;
    uint16_t port = target->destination.port;
    bool by_address =
        rule ? !rule->host
             : !policy_judge_name(policy, target->host, port, target->protocol, false).allow;
    bool has_sni =
        target->protocol == PROTOCOL_TLS && (!by_shortcut || policy_port_needs_name(policy, port));
    struct passage passage = {rule, by_address ? "" : target->host, has_sni ? target->host : "",
                              port};
    if (!policy_screens(policy, &passage))
        return;
    answer->sibling = policy_find_sibling(policy, &passage);
    if (!answer->sibling && by_address)
        answer->sibling = restriction_at(policy, target);
    answer->may_be_sibling = !answer->sibling && policy_watched_rule(policy, 0);
    if (answer->sibling && target->protocol == PROTOCOL_TCP) {
        answer->verdict = (struct verdict){false, REASON_NO_NAME, answer->sibling};
        answer->detail = SIBLING_REFUSAL;
    }
    answer->inspected = answer->sibling && answer->verdict.allow;
}

static json_t *find_bypasses(const struct policy *policy, const struct policy_target *target,
                             const struct rule *rule)
{
    const struct endpoint *destination = &target->destination;
    struct buf ports = {0};
    buf_append(&ports, &(struct port_range){destination->port, destination->port},
               sizeof(struct port_range));
    struct bypasses all;
    bypasses_collect(&all, policy);
    json_t *list =
        bypasses_find(&all, rule, &ports, destination->addr.family ? &destination->addr : NULL);
    bypasses_free(&all);
    buf_free(&ports);
    return list;
}

void answer_find(struct answer *answer, const struct policy *policy,
                 const struct question *question)
{
    struct policy_target target = question->target;
    uint16_t port = target.destination.port;
    bool by_shortcut = false;
    complete_localhost(&target, policy);
    answer->inspected =
        target.host[0] && policy_governs_requests(policy, target.host, port, target.protocol);
    answer->verdict = judge(policy, &target, &by_shortcut);
    bool is_read = answer->inspected || (!by_shortcut && is_read_as_http(policy, &target));
    if (answer->verdict.allow && !is_read && target.protocol != PROTOCOL_UDP)
        judge_sibling(answer, policy, &target, by_shortcut);
    if (question->has_method || (question->is_url && answer->inspected)) {
        answer->method = question->request.method;
        answer->path = http_path(&question->request);
    }
    if (answer->method && answer->verdict.allow && is_read)
        judge_request(answer, policy, question);
    else if (answer->method && answer->verdict.allow &&
             (answer->sibling ||
              (target.protocol == PROTOCOL_HTTP && policy_port_needs_name(policy, port))))
        bar_request(answer, question);
    suggest(&answer->suggestion, policy, &target, answer->verdict);
    if (answer->verdict.rule && (!answer->verdict.allow || rule_asks(answer->verdict.rule)))
        answer->bypass = find_bypasses(policy, &target, answer->verdict.rule);
    if (!answer->verdict.allow)
        return;
    answer->asks = rule_asks(answer->verdict.rule);
    answer->limits = rule_limits(answer->verdict.rule);
    answer->sandbox_limits = target.protocol == PROTOCOL_UDP ? NULL : policy_limits(policy);
}

void answer_free(struct answer *answer)
{
    free(answer->path);
    buf_free(&answer->suggestion);
    buf_free(&answer->permitted);
    json_decref(answer->bypass);
}
