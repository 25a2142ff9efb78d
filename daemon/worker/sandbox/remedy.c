#include "worker/sandbox/remedy.h"

#include <libpsl.h>
#include <stdio.h>

#include "policy/advice.h"
#include "wire/clues.h"

static enum protocol protocol_of(const struct audit_record *record)
{
    for (enum protocol p = PROTOCOL_TCP; record->protocol && p <= PROTOCOL_UDP; p++) {
        if (strcmp(record->protocol, protocol_name(p)) == 0)
            return p;
    }
    return PROTOCOL_NONE;
}

uint16_t remedy_port(const struct audit_record *record)
{
    if (record->event == AUDIT_DNS)
        return 0;
    return record->port ? record->port : record->destination.port;
}

const char *remedy_host(const struct sandbox *sandbox, const struct audit_record *record)
{
    if (record->host && record->host[0])
        return record->host;
    enum protocol protocol = protocol_of(record);
    if (protocol != PROTOCOL_TCP && protocol != PROTOCOL_UDP)
        return NULL;
    return sandbox->names->host_of(sandbox, &record->destination.addr);
}

bool remedy_looks_public(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot &&
           psl_is_public_suffix2(psl_builtin(), dot + 1, PSL_TYPE_ANY | PSL_TYPE_NO_STAR_RULE);
}

/* A lookup says nothing of the connection that was to follow, but its process may. */
static bool follow_clue(struct attempt *attempt, const struct audit_record *record)
{
    static const enum protocol protocols[] = {
        [CLUE_WEB] = PROTOCOL_TLS, [CLUE_TCP] = PROTOCOL_TCP, [CLUE_LOOKUP] = PROTOCOL_DNS};
    struct clue clue = clues_find(record->clues, attempt->host);
    attempt->protocol = PROTOCOL_TLS;
    /* No rule can allow port 53, which always leads to postern's resolver. */
    if (clue.use == CLUE_NONE || clue.use >= COUNT_OF(protocols) || clue.port == 53)
        return false;
    attempt->protocol = protocols[clue.use];
    attempt->destination.port = clue.port;
    if (clue.use == CLUE_WEB && clue.port == 80)
        attempt->protocol = PROTOCOL_HTTP;
    return true;
}

static void explain_no_flag(struct buf *out, const struct attempt *attempt, enum reason reason)
{
    if (attempt->destination.addr.family && advice_shuns(&attempt->destination.addr))
        buf_append_text(out, "that address may be a metadata service's, so no rule is suggested");
    else if (attempt->host && reason == REASON_ADDRESS_NOT_ALLOWED)
        buf_append_text(out, "list its address under `addresses` in a policy rule for it");
    else if (attempt->host && attempt->protocol != PROTOCOL_TCP &&
             attempt->protocol != PROTOCOL_UDP)
        buf_append_text(out, "add the port to the host's rule in the policy");
    else if (attempt->host)
        buf_printf(out, "`--allow %s://%s:%u` would allow it, past the host's rules about requests",
                   protocol_name(attempt->protocol), attempt->host, attempt->destination.port);
}

/* Only a lookup would tell which search domain has the name, so each gets its flag. */
static void write_expansions(struct buf *out, const struct sandbox *sandbox, struct attempt attempt)
{
    const char *stem = attempt.host, *domain;
    char full[NAME_SIZE];
    attempt.host = full;
    for (size_t i = 0; (domain = sandbox->names->search_domain(sandbox, i)); i++) {
        if (snprintf(full, sizeof full, "%s.%s", stem, domain) < NAME_SIZE)
            advice_write(out, sandbox->policy, &attempt, *sandbox->own);
    }
}

/* A denied name never goes upstream, so its address is unknown, and perhaps its port too. */
static void widen(struct remedy *remedy, const struct sandbox *sandbox, struct attempt attempt)
{
    bool is_public = remedy_looks_public(attempt.host);
    if (is_public && attempt.protocol == PROTOCOL_DNS)
        return;
    attempt.may_be_private = true;
    if (!remedy->port_known)
        attempt.protocol = PROTOCOL_TCP;
    if (!is_public) {
        buf_free(&remedy->text);
        write_expansions(&remedy->text, sandbox, attempt);
    }
    advice_write(is_public ? &remedy->wider : &remedy->text, sandbox->policy, &attempt,
                 *sandbox->own);
}

static void find_flags(struct remedy *remedy, const struct sandbox *sandbox,
                       const struct audit_record *record)
{
    struct attempt attempt = {.host = remedy_host(sandbox, record),
                              .destination = {record->destination.addr, remedy_port(record)},
                              .protocol = protocol_of(record)};
    struct addr *address = &attempt.destination.addr;
    if (record->event == AUDIT_PACKET && attempt.protocol != PROTOCOL_UDP) {
        buf_append_text(&remedy->text, "rules can allow only TCP and UDP");
        return;
    }
    if (record->reason == REASON_ADDRESS_NOT_ALLOWED && record->upstream.addr.family)
        *address = record->upstream.addr;
    if (attempt.host && sandbox->names->is_reserved(address))
        *address = (struct addr){0};
    bool is_lookup = record->event == AUDIT_DNS && attempt.host;
    remedy->port_known = !is_lookup || follow_clue(&attempt, record);

    if (!advice_write(&remedy->text, sandbox->policy, &attempt, *sandbox->own))
        explain_no_flag(&remedy->text, &attempt, record->reason);
    else if (is_lookup && !address->family)
        widen(remedy, sandbox, attempt);
}

static void append_escaped(struct buf *out, const char *start, const char *text)
{
    buf_append_text(out, start);
    text_escape(out, text, strlen(text));
}

void remedy_find(struct remedy *remedy, const struct sandbox *sandbox,
                 const struct audit_record *record)
{
    *remedy = (struct remedy){0};
    struct buf *out = &remedy->text;
    const char *rule = record->rule ? record->rule : "the policy";
    switch (record->reason) {
    case REASON_NOT_ALLOWED:
    case REASON_NO_NAME:
        if (record->rule && record->detail)
            append_escaped(out, "", record->detail);
        else
            find_flags(remedy, sandbox, record);
        break;
    case REASON_ADDRESS_NOT_ALLOWED:
        find_flags(remedy, sandbox, record);
        break;
    case REASON_NOT_APPROVED:
        if (record->rule)
            append_escaped(out, "", record->detail ? record->detail : "");
        else
            find_flags(remedy, sandbox, record);
        break;
    case REASON_DENIED:
        append_escaped(out, "remove the deny rule at ", rule);
        break;
    case REASON_ECH_NOT_ALLOWED:
        append_escaped(out, "remove `ech: deny` at ", rule);
        break;
    case REASON_METHOD_NOT_ALLOWED:
    case REASON_PATH_NOT_ALLOWED:
        if (record->rule)
            append_escaped(out, "see `methods`, `paths` and `upgrade` in the rule at ", rule);
        break;
    case REASON_BODY_NOT_ALLOWED:
    case REASON_SERVICE_NOT_ALLOWED:
        append_escaped(out, "", record->detail ? record->detail : "");
        if (record->reason == REASON_BODY_NOT_ALLOWED)
            append_escaped(out, "; see the rule at ", rule);
        break;
    case REASON_KEY_IN_QUERY:
        buf_append_text(out, "leave the parameter out, or list it under the credential's `keep`");
        break;
    case REASON_RESPONSE_UNREADABLE:
    case REASON_LIMIT:
    case REASON_RESOLVE_FAILED:
    case REASON_CONNECT_FAILED:
    case REASON_UPSTREAM_CERTIFICATE:
        append_escaped(out, "", record->detail ? record->detail : "");
        break;
    case REASON_HANDSHAKE_FAILED:
        buf_append_text(out, "the host is inspected: the client must trust $SSL_CERT_FILE, or a "
                             "sibling's rule have `inspect: false`");
        break;
    case REASON_DESTINATION_MISMATCH:
        buf_append_text(out, "`on_mismatch: reroute` would send it to the name's own address");
        break;
    case REASON_KILLED:
        buf_append_text(out,
                        "`postern resume` ends a kill; or remove `mode: closed` from the policy");
        break;
    default:
        break;
    }
}

void remedy_free(struct remedy *remedy)
{
    buf_free(&remedy->text);
    buf_free(&remedy->wider);
}
