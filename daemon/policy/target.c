/* Between one concrete destination and the string form of a rule, in both directions. */
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "policy/policy.h"
#include "policy/rule.h"
#include "policy/shipped.h"

void policy_suggest(struct buf *out, const char *host, const struct endpoint *destination,
                    enum protocol protocol)
{
    uint16_t port = destination->port;
    char endpoint[ENDPOINT_TEXT_SIZE];
    bool web = protocol != PROTOCOL_UDP && protocol != PROTOCOL_TCP && (port == 443 || port == 80);
    if (host && protocol == PROTOCOL_DNS)
        buf_printf(out, "dns://%s", host);
    else if (host && (port == 0 || web) && shipped_find(shipped_fragments, host))
        buf_printf(out, "%s:%u", host, port ? port : 443); /* the bare name would be refused */
    else if (host && (port == 0 || web))
        buf_append_text(out, host);
    else if (host && protocol == PROTOCOL_UDP)
        buf_printf(out, "udp://%s:%u", host, port);
    else if (protocol == PROTOCOL_UDP)
        buf_printf(out, "udp://%s", endpoint_format(destination, endpoint));
    else if (!host)
        buf_append_text(out, endpoint_format(destination, endpoint));
    else if (protocol == PROTOCOL_TCP)
        buf_printf(out, "tcp://%s:%u", host, port);
    else
        buf_printf(out, "%s:%u", host, port);
}

static enum protocol target_protocol(const struct rule *rule, uint16_t port)
{
    if (rule_is_lookup(rule))
        return PROTOCOL_DNS;
    if (rule->protocols == PROTOCOL_BIT(PROTOCOL_UDP))
        return PROTOCOL_UDP;
    if (!rule->host || rule->protocols == PROTOCOLS_STREAM)
        return PROTOCOL_TCP;
    if (rule->protocols == PROTOCOL_BIT(PROTOCOL_HTTP) || (!rule->protocols && port == 80))
        return PROTOCOL_HTTP;
    return PROTOCOL_TLS;
}

static int target_from_rule(struct policy_target *target, const struct rule *rule,
                            struct buf *cause)
{
    if (rule->host ? !rule_names_one_host(rule)
                   : rule->cidr.bits != addr_size(&rule->cidr.addr) * 8)
        return refuse(cause, "a target is one host or one address");
    if (rule->port_count ? rule->ports[0].first != rule->ports[0].last : rule->protocols != 0)
        return refuse(cause, "a target has one port");

    uint16_t port = rule->port_count ? rule->ports[0].first : 443;
    *target = (struct policy_target){.destination = {rule->cidr.addr, port},
                                     .protocol = target_protocol(rule, port)};
    snprintf(target->host, sizeof target->host, "%s", rule->host ? rule->host : "");
    return 0;
}

static void keep_authority(char *text)
{
    char *mark = strstr(text, "://");
    if (!mark)
        return;
    char *authority = mark + 3;
    authority[strcspn(authority, "/?#")] = '\0';
    const char *at = strrchr(authority, '@');
    if (at)
        memmove(authority, at + 1, strlen(at));
}

int policy_parse_target(struct policy_target *target, const char *text, struct buf *error)
{
    char *copy = strdup(text);
    if (!copy)
        return -ENOMEM;
    struct rule rule = {0};
    struct buf cause = {0};
    keep_authority(copy);
    int result = rule_set_string(&rule, spelling_trim(copy), &cause);
    if (result == 0 && rule_is_lookup(&rule))
        result = rule_finish(&rule, &cause);
    if (result == 0)
        result = target_from_rule(target, &rule, &cause);
    text_escape(error, buf_data(&cause), buf_size(&cause));
    buf_free(&cause);
    rule_release(&rule);
    free(copy);
    return result;
}

bool policy_request_target(struct buf *out, const char *text)
{
    char *copy = strdup(text);
    out->failed |= !copy;
    const char *mark = copy ? strstr(spelling_trim(copy), "://") : NULL;
    const char *rest = mark ? mark + 3 + strcspn(mark + 3, "/?#") : "";
    bool is_url = mark != NULL;
    buf_append(out, "/", rest[0] != '/');
    for (; *rest && *rest != '#'; rest++) {
        if (isgraph((unsigned char)*rest))
            buf_append(out, rest, 1);
        else
            buf_printf(out, "%%%02X", (unsigned char)*rest);
    }
    free(copy);
    return is_url;
}
