/* `postern check`: validates a policy and explains a verdict, with no network and no daemon. */
#include <ctype.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/answer.h"
#include "cli/commands.h"
#include "cli/common/json.h"
#include "cli/common/offline.h"

enum {
    EXIT_DENIED = 1
};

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
        " s:b, s:o*, s:o*, s:s*, s:b, s:O*}",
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
        "bypass", json_array_size(answer->bypass) > 0 ? answer->bypass : NULL);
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

static int explain(const struct policy *policy, const struct question *question, bool json)
{
    struct answer answer = {0};
    answer_find(&answer, policy, question);
    int status = answer.verdict.allow ? EXIT_SUCCESS : EXIT_DENIED;
    if (json)
        status = offline_print_json(describe_answer(policy, &question->target, &answer), status);
    else
        print_answer(&question->target, &answer);
    answer_free(&answer);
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

static int read_request(struct question *question, const struct options *options)
{
    enum protocol protocol = question->target.protocol;
    const char *method = options->method ? options->method : "GET";
    struct http_head *request = &question->request;
    question->has_method = options->method != NULL;
    if (question->has_method && protocol != PROTOCOL_TLS && protocol != PROTOCOL_HTTP)
        return options_misused(options, "--method needs an HTTP or HTTPS target that is a name");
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
    if (!options->policy && options->allow.count == 0)
        return options_misused(options, "give a policy, with --policy FILE or --allow RULE");
    if (options->operand_count == 0 && (options->address || options->method))
        return options_misused(options, "%s needs a target",
                               options->address ? "--address" : "--method");
    if (options->operand_count == 0)
        return check(options, NULL);
    struct question question = {0};
    int status = read_target(&question.target, options);
    if (status == EXIT_SUCCESS)
        status = read_request(&question, options);
    if (status == EXIT_SUCCESS)
        status = check(options, &question);
    http_head_free(&question.request);
    return status;
}
