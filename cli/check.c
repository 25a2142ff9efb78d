/* `postern check`: validates a policy and explains a verdict, with no network and no daemon. */
#include <ctype.h>
#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/common/json.h"
#include "cli/common/offline.h"
#include "cli/surface/bypass.h"
#include "policy/body.h"
#include "policy/connection.h"
#include "policy/localhost.h"
#include "policy/sibling.h"
#include "sys/files.h"
#include "wire/dns_query.h"
#include "wire/git_request.h"

enum {
    EXIT_DENIED = 1
};

struct question {
    struct policy_target target;
    struct http_head request; /* a GET, unless --method is given */
    struct buf body;
    bool is_url, has_method;
};

/* What the worker would do. The policy may be for another machine, so no address is "own". */
struct answer {
    struct verdict verdict;
    bool inspected, asks;
    const struct rule *sibling;                   /* of the host for whose sake this one is read */
    bool may_be_sibling;                          /* that depends on addresses */
    const struct limits *limits, *sandbox_limits; /* these and `asks` only for what is allowed */
    const char *method; /* NULL, like the path, where the answer is about a connection alone */
    char *path;
    const char *detail;
    struct buf suggestion, permitted, cause;
    json_t *found;    /* what the body asks for */
    bool awaits_body; /* the verdict depends on a body, and none was given */
    json_t *bypass;   /* as in cli/surface/bypass.h */
};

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
        if (policy_judge_address(policy, PROTOCOL_TCP, &each, (struct own_network){0}).allow)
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
    bool known = rule_names_one_host(rule) ||
                 policy_permits_answer(policy, target->host, &target->destination.addr,
                                       (struct own_network){0});
    return known ? rule : NULL;
}

/* As sibling_find() in the worker, which knows addresses. Here only the target's is known. */
static void find_sibling(struct answer *answer, const struct policy_target *target,
                         const struct decision *decision, const char *sni)
{
    const struct policy *policy = decision->policy;
    struct sibling_query query = {decision->verdict.rule, decision->host, sni,
                                  target->destination.port};
    bool screened = policy_checks_siblings(policy, &query);
    answer->sibling = policy_find_sibling(policy, &query);
    if (screened && !answer->sibling && !decision->host[0])
        answer->sibling = restriction_at(policy, target);
    answer->may_be_sibling = screened && !answer->sibling && policy_watched_rule(policy, 0);
}

/* Reads as much of the connection as the worker would. Returns whether that includes requests. */
static bool sniff(struct answer *answer, const struct policy_target *target,
                  struct connection_facts *facts)
{
    struct decision decision = connection_judge(facts);
    if (connection_skips_name(&decision, target->destination.port)) {
        find_sibling(answer, target, &decision, "");
        if (!answer->sibling)
            return false;
    }
    /* Other streams carry no name, but where the address allows none, the name's rules say why. */
    if (target->protocol != PROTOCOL_TCP || !decision.verdict.allow)
        facts->name = target->host;
    /* Under a rule for its name, plain HTTP is read whether or not it goes to a sibling. */
    bool is_http = target->protocol == PROTOCOL_HTTP, is_tls = target->protocol == PROTOCOL_TLS;
    if (answer->inspected || (is_http && !verdict_allows_by_rule(decision.verdict)))
        return true;
    decision = connection_judge(facts);
    if (!decision.verdict.allow)
        return false;
    find_sibling(answer, target, &decision, is_tls ? target->host : "");
    answer->inspected = answer->sibling && (is_http || is_tls);
    return answer->inspected || is_http;
}

static void judge_body(struct answer *answer, const struct policy *policy,
                       const struct http_head *request, const struct buf *bytes)
{
    const struct rule *rule = verdict_request_rule(answer->verdict);
    enum body_kind kind = rule_body_kind(rule);
    answer->awaits_body = kind && !request->has_body && strcmp(request->method, "POST") == 0;
    if (!kind || answer->awaits_body)
        return;
    struct body body;
    const char *fault =
        body_read(&body, kind, request, reader_make(buf_data(bytes), buf_size(bytes)), true);
    enum body_verdict verdict = fault ? BODY_DENIED : rule_judge_body(rule, &body, &answer->cause);
    answer->asks = verdict == BODY_ASKS;
    answer->found = body_summary(&body);
    body_free(&body);
    if (verdict != BODY_DENIED)
        return;
    answer->detail = fault ? fault : buf_text(&answer->cause);
    answer->verdict.allow = policy_mode(policy) == POLICY_OBSERVE;
    answer->verdict.reason = fault ? REASON_MALFORMED : REASON_BODY_NOT_ALLOWED;
    if (answer->verdict.allow)
        answer->verdict.reason = REASON_OBSERVED;
}

static void judge_stream(struct answer *answer, struct policy *policy,
                         const struct policy_target *target, const struct question *question)
{
    const struct endpoint *destination = &target->destination;
    struct connection_facts facts = {.policy = policy,
                                     .destination = *destination,
                                     .resolved = target->host,
                                     .protocol = target->protocol,
                                     .name = ""};
    answer->inspected =
        target->host[0] &&
        policy_governs_requests(policy, target->host, destination->port, target->protocol);
    bool reads_requests = sniff(answer, target, &facts);
    struct decision decision = connection_judge(&facts);
    const struct rule *connection_rule = decision.verdict.rule;
    if (question->has_method || (question->is_url && answer->inspected)) {
        answer->method = question->request.method;
        answer->path = http_path(&question->request);
    }
    if (decision.verdict.allow && answer->method && reads_requests) {
        facts.request = &question->request;
        decision = connection_judge(&facts);
        if (!decision.verdict.allow && !decision.detail)
            policy_describe_requests(&answer->permitted, policy, target->host, destination->port,
                                     target->protocol);
    }
    answer->verdict = decision.verdict;
    answer->detail = decision.detail;
    if (!decision.verdict.allow) {
        /* No rule refuses TRACE, so show the one that let the request be read. */
        if (!answer->verdict.rule)
            answer->verdict.rule = connection_rule;
        if (answer->verdict.reason == REASON_NO_NAME)
            answer->verdict.reason = REASON_NOT_ALLOWED;
    } else if (answer->sibling && target->protocol == PROTOCOL_TCP) {
        answer->verdict = (struct verdict){false, REASON_NO_NAME, answer->sibling};
        answer->detail = SIBLING_REFUSAL;
    } else if (decision.host[0] && destination->addr.family) {
        struct verdict upstream = connection_judge_upstream(&decision, destination, facts.own);
        answer->verdict = upstream.allow ? decision.verdict : upstream;
    }
    if (answer->verdict.allow && facts.request)
        judge_body(answer, policy, facts.request, &question->body);
}

static struct verdict judge_lookup(const struct policy *policy, const struct policy_target *target)
{
    const struct addr *address = &target->destination.addr;
    struct verdict verdict = policy_judge_lookup(policy, target->host);
    /* _service._proto.NAME is taken for an SRV question, which the rules for NAME cover too. */
    const char *subject = dns_question_subject(target->host, DNS_TYPE_SRV);
    struct verdict of_subject = policy_judge_lookup(policy, subject);
    if (!verdict_forbids(verdict) &&
        (!verdict_allows_by_rule(verdict) || verdict_forbids(of_subject)))
        verdict = of_subject;
    if (verdict.allow && address->family &&
        !policy_permits_answer(policy, target->host, address, (struct own_network){0}))
        return (struct verdict){false, REASON_ADDRESS_NOT_ALLOWED, verdict.rule};
    return verdict;
}

static struct verdict judge_datagram(struct policy *policy, const struct policy_target *target)
{
    struct connection_facts facts = {
        .policy = policy, .destination = target->destination, .resolved = target->host, .name = ""};
    return connection_judge_datagram(&facts).verdict;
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

static void find_answer(struct answer *answer, struct policy *policy,
                        const struct question *question)
{
    struct policy_target target = question->target;
    complete_localhost(&target, policy);
    if (target.protocol == PROTOCOL_DNS)
        answer->verdict = judge_lookup(policy, &target);
    else if (target.protocol == PROTOCOL_UDP)
        answer->verdict = judge_datagram(policy, &target);
    else
        judge_stream(answer, policy, &target, question);
    suggest(&answer->suggestion, policy, &target, answer->verdict);
    if (answer->verdict.rule && (!answer->verdict.allow || rule_asks(answer->verdict.rule)))
        answer->bypass = find_bypasses(policy, &target, answer->verdict.rule);
    if (answer->verdict.reason == REASON_NOT_ALLOWED && target.protocol <= PROTOCOL_HTTP &&
        target.host[0] && policy_asks_about(policy, target.host, target.destination.port))
        answer->detail = "the mode is ask, so a person may approve it";
    if (!answer->verdict.allow)
        return;
    answer->asks |= rule_asks(verdict_request_rule(answer->verdict));
    answer->limits = rule_limits(answer->verdict.rule);
    answer->sandbox_limits = target.protocol == PROTOCOL_UDP ? NULL : policy_limits(policy);
}

static json_t *describe_policy(const struct policy *policy)
{
    return json_pack("{s:b, s:s, s:s, s:I}", "valid", 1, "policy", policy_hash(policy), "mode",
                     policy_mode_name(policy_mode(policy)), "rules",
                     (json_int_t)policy_rule_count(policy));
}

static const char *text_or_null(struct buf *text)
{
    return buf_size(text) > 0 ? buf_text(text) : NULL;
}

static json_t *describe_answer(const struct policy *policy, const struct policy_target *target,
                               struct answer *answer)
{
    char address[ADDR_TEXT_SIZE];
    const struct endpoint *destination = &target->destination;
    struct verdict verdict = answer->verdict;
    return json_pack(
        "{s:b, s:s, s:s, s:s*, s:s*, s:s*, s:s*, s:i, s:s, s:s*, s:b, s:s*, s:s*, s:s*, s:s*,"
        " s:b, s:o*, s:o*, s:s*, s:b, s:O*, s:O*, s:b}",
        "valid", 1, "policy", policy_hash(policy), "verdict", verdict.allow ? "allow" : "deny",
        "reason", reason_name(verdict.reason), "rule", rule_source(verdict.rule), "host",
        target->host[0] ? target->host : NULL, "address",
        destination->addr.family ? addr_format(&destination->addr, address) : NULL, "port",
        destination->port, "protocol", protocol_name(target->protocol), "suggestion",
        text_or_null(&answer->suggestion), "inspected", answer->inspected, "method", answer->method,
        "path", answer->path, "detail", answer->detail, "permitted",
        text_or_null(&answer->permitted), "asks", answer->asks, "limits",
        offline_limits(answer->limits), "sandbox_limits", offline_limits(answer->sandbox_limits),
        "sibling_of", rule_source(answer->sibling), "may_be_sibling", answer->may_be_sibling,
        "bypass", json_array_size(answer->bypass) > 0 ? answer->bypass : NULL, "found",
        answer->found, "awaits_body", answer->awaits_body);
}

static void print_limits(const char *label, const struct limits *limits)
{
    struct buf text = {0};
    limits_describe(&text, limits);
    if (limits)
        printf("  %s: {%s}\n", label, buf_text(&text));
    buf_free(&text);
}

static void print_answer(const struct policy_target *target, struct answer *answer)
{
    struct verdict verdict = answer->verdict;
    char text[ENDPOINT_TEXT_SIZE];
    printf("%s: ", verdict.allow ? "allowed" : "denied");
    if (target->host[0])
        printf("%s:%u", target->host, target->destination.port);
    else
        fputs(endpoint_format(&target->destination, text), stdout);
    if (target->host[0] && target->destination.addr.family)
        printf(" at %s", addr_format(&target->destination.addr, text));
    printf(" (%s%s)\n", protocol_name(target->protocol), answer->inspected ? ", inspected" : "");

    if (answer->path)
        printf("  request: %s %s\n", answer->method, answer->path);
    if (answer->found) {
        struct buf found = {0};
        append_json(&found, answer->found, 0);
        printf("  found: %s\n", buf_text(&found));
        buf_free(&found);
    }
    if (answer->awaits_body)
        puts("  body: the rule judges it too; give it with --body FILE");
    if (verdict.reason != REASON_NONE)
        printf("  reason: %s: %s\n", reason_name(verdict.reason),
               answer->detail ? answer->detail : reason_explain(verdict.reason));
    if (verdict.rule)
        printf("  rule: %s\n", rule_source(verdict.rule));
    if (answer->inspected && answer->sibling)
        printf("  sibling: it is inspected for the sake of %s\n", rule_source(answer->sibling));
    if (answer->may_be_sibling)
        printf("  sibling: it is %s if it shares an address with a restricted host\n",
               target->protocol == PROTOCOL_TCP ? "held to TLS or HTTP" : "inspected");
    if (answer->asks)
        puts("  ask: held until a person approves");
    print_limits("limits", answer->limits);
    print_limits("limits of the sandbox", answer->sandbox_limits);
    if (text_or_null(&answer->permitted))
        printf("  permitted: %s\n", buf_text(&answer->permitted));
    for (size_t i = 0; i < json_array_size(answer->bypass); i++)
        printf("  bypass: %s: %s\n", field_text(json_array_get(answer->bypass, i), "rule"),
               field_text(json_array_get(answer->bypass, i), "detail"));
    if (text_or_null(&answer->suggestion))
        printf("  to allow it: --allow '%s'\n", buf_text(&answer->suggestion));
    else if (verdict.reason == REASON_NOT_ALLOWED)
        puts("  to allow it: add this port and protocol to the host's rule");
    else if (verdict.reason == REASON_ADDRESS_NOT_ALLOWED)
        printf("  to allow it: give the host's rule `addresses: [\"%s\"]`\n",
               addr_format(&target->destination.addr, text));
}

static int explain(struct policy *policy, const struct question *question, bool json)
{
    struct answer answer = {0};
    find_answer(&answer, policy, question);
    int status = answer.verdict.allow ? EXIT_SUCCESS : EXIT_DENIED;
    if (json)
        status = offline_print_json(describe_answer(policy, &question->target, &answer), status);
    else
        print_answer(&question->target, &answer);
    free(answer.path);
    buf_free(&answer.suggestion);
    buf_free(&answer.permitted);
    buf_free(&answer.cause);
    json_decref(answer.found);
    json_decref(answer.bypass);
    return status;
}

static int summarise(const struct policy *policy, bool json)
{
    if (json)
        return offline_print_json(describe_policy(policy), EXIT_SUCCESS);
    size_t count = policy_rule_count(policy);
    printf("valid: %zu rule%s, mode %s\n  policy: %s\n", count, count == 1 ? "" : "s",
           policy_mode_name(policy_mode(policy)), policy_hash(policy));
    return EXIT_SUCCESS;
}

static int check(const struct options *options, const struct question *question)
{
    struct policy *policy = offline_load(options);
    if (!policy)
        return EXIT_USAGE;
    int status =
        question ? explain(policy, question, options->json) : summarise(policy, options->json);
    policy_unref(policy);
    return status;
}

static int read_target(struct policy_target *target, const struct options *options)
{
    struct buf error = {0};
    int status = EXIT_SUCCESS;
    if (policy_parse_target(target, options->operands[0], &error) < 0)
        status = options_misused(options, "bad target: %s", buf_text(&error));
    else if (options->address && !target->host[0])
        status = options_misused(options, "--address needs a target that is a name");
    else if (options->address && addr_parse(&target->destination.addr, options->address) < 0)
        status = options_misused(options, "--address takes one IPv4 or IPv6 address");
    buf_free(&error);
    return status;
}

/* It gets the headers that a client would send with it. */
static int read_body(struct question *question, const struct options *options)
{
    struct buf *body = &question->body, *fields = &question->request.fields;
    int error = file_read(options->body, BODY_MAX_BYTES, body);
    if (error)
        return options_misused(options, "--body: %s",
                               error == -EFBIG ? BODY_TOO_LARGE : strerror(-error));
    question->request.has_body = true;
    bool is_fetch = git_request_step(&question->request) == GIT_FETCH;
    http_fields_add(fields, "Content-Type",
                    is_fetch ? "application/x-git-upload-pack-request" : "application/json");
    if (buf_size(body) > 2 && memcmp(buf_data(body), "\x1f\x8b", 2) == 0)
        http_fields_add(fields, "Content-Encoding", "gzip");
    return EXIT_SUCCESS;
}

static int read_request(struct question *question, const struct options *options)
{
    enum protocol protocol = question->target.protocol;
    const char *method = options->method ? options->method : options->body ? "POST" : "GET";
    struct http_head *request = &question->request;
    question->has_method = options->method || options->body;
    if (question->has_method && protocol != PROTOCOL_TLS && protocol != PROTOCOL_HTTP)
        return options_misused(options, "%s needs an HTTP or HTTPS target that is a name",
                               options->method ? "--method" : "--body");
    if (strlen(method) >= sizeof request->method || !http_is_token(method))
        return options_misused(options, "--method takes one method, such as POST");
    for (size_t i = 0; method[i]; i++)
        request->method[i] = (char)toupper((unsigned char)method[i]);
    question->is_url = policy_request_target(&request->target, options->operands[0]);
    const char *fault = http_finish_request(request);
    return fault ? options_misused(options, "bad target: %s", fault) : EXIT_SUCCESS;
}

int command_check(const struct options *options)
{
    if (!options_name_policy(options))
        return options_misused(options, "give a policy, with --policy FILE or --allow RULE");
    if (options->operand_count == 0 && (options->address || options->method || options->body))
        return options_misused(options, "%s needs a target",
                               options->address ? "--address"
                               : options->body  ? "--body"
                                                : "--method");
    if (options->operand_count == 0)
        return check(options, NULL);
    struct question question = {0};
    int status = read_target(&question.target, options);
    if (status == EXIT_SUCCESS)
        status = read_request(&question, options);
    if (status == EXIT_SUCCESS && options->body)
        status = read_body(&question, options);
    if (status == EXIT_SUCCESS)
        status = check(options, &question);
    buf_free(&question.body);
    http_head_free(&question.request);
    return status;
}
