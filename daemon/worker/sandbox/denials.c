#include "worker/sandbox/denials.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "worker/sandbox/sandbox.h"

enum {
    MAX_TARGETS = 100
};

/* A host or an address, with all that was denied to it for one reason and with one remedy. */
struct target {
    char *name, *remedy;
    uint16_t port;
    enum reason reason;
    uint64_t count;
};

struct denials {
    struct target targets[MAX_TARGETS];
    size_t count;
    uint64_t others;
};

struct denials *denials_new(void)
{
    return calloc(1, sizeof(struct denials));
}

static void target_free(struct target *target)
{
    free(target->name);
    free(target->remedy);
}

void denials_free(struct denials *denials)
{
    for (size_t i = 0; denials && i < denials->count; i++)
        target_free(&denials->targets[i]);
    free(denials);
}

static enum protocol protocol_of(const struct audit_record *record)
{
    for (enum protocol p = PROTOCOL_TCP; record->protocol && p <= PROTOCOL_UDP; p++) {
        if (strcmp(record->protocol, protocol_name(p)) == 0)
            return p;
    }
    return PROTOCOL_NONE;
}

static uint16_t port_of(const struct audit_record *record)
{
    if (record->event == AUDIT_DNS)
        return 0;
    return record->port ? record->port : record->destination.port;
}

/* The workload chose the name, and a person will paste this into a shell. */
static void append_shell_word(struct buf *out, const char *word)
{
    if (!word[strspn(word, "abcdefghijklmnopqrstuvwxyz0123456789-_.:/")]) {
        buf_append_text(out, word);
        return;
    }
    buf_append_text(out, "'");
    for (; *word; word++) {
        if (*word == '\'')
            buf_append_text(out, "'\\''");
        else
            text_escape(out, word, 1);
    }
    buf_append_text(out, "'");
}

static void append_allow(struct buf *out, const struct audit_record *record)
{
    if (record->event == AUDIT_PACKET && protocol_of(record) != PROTOCOL_UDP) {
        buf_append_text(out, "rules can allow only TCP and UDP");
        return;
    }
    struct endpoint destination = {record->destination.addr, port_of(record)};
    if (!record->host && (!destination.addr.family || !destination.port))
        return;
    struct buf rule = {0};
    policy_suggest(&rule, record->host, &destination,
                   record->event == AUDIT_DNS ? PROTOCOL_NONE : protocol_of(record));
    buf_append_text(out, "--allow ");
    append_shell_word(out, buf_text(&rule));
    buf_free(&rule);
}

static void append_remedy(struct buf *out, const struct policy *policy,
                          const struct audit_record *record)
{
    const char *rule = record->rule ? record->rule : "the policy";
    switch (record->reason) {
    case REASON_NOT_ALLOWED:
    case REASON_NO_NAME:
        if (record->rule && record->detail)
            buf_append_text(out, record->detail);
        else if (record->host && policy_has_request_rules(policy, record->host))
            buf_append_text(out, "add the port to the host's rule in the policy");
        else
            append_allow(out, record);
        break;
    case REASON_ADDRESS_NOT_ALLOWED:
        if (record->host)
            buf_append_text(out, "list its address under `addresses` in a policy rule for it");
        else
            append_allow(out, record);
        break;
    case REASON_DENIED:
        buf_append_text(out, "remove the deny rule at ");
        text_escape(out, rule, strlen(rule));
        break;
    case REASON_ECH_NOT_ALLOWED:
        buf_append_text(out, "remove `ech: deny` at ");
        text_escape(out, rule, strlen(rule));
        break;
    case REASON_METHOD_NOT_ALLOWED:
    case REASON_PATH_NOT_ALLOWED:
        if (record->rule) {
            buf_append_text(out, "see `methods`, `paths` and `upgrade` in the rule at ");
            text_escape(out, rule, strlen(rule));
        }
        break;
    case REASON_KEY_IN_QUERY:
        buf_append_text(out, "leave the parameter out, or list it under the credential's `keep`");
        break;
    case REASON_RESPONSE_UNREADABLE:
    case REASON_LIMIT:
    case REASON_NOT_APPROVED:
        buf_append_text(out, record->detail ? record->detail : "");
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

static void append_name(struct buf *out, const struct audit_record *record)
{
    char text[ADDR_TEXT_SIZE];
    const struct addr *addr = &record->destination.addr;
    if (record->host)
        text_escape(out, record->host, strlen(record->host));
    else if (record->event == AUDIT_DNS)
        buf_append_text(out, "(a DNS message)");
    else if (!addr->family)
        buf_append_text(out, "(no address)");
    else if (addr->family == AF_INET6 && port_of(record))
        buf_printf(out, "[%s]", addr_format(addr, text));
    else
        buf_append_text(out, addr_format(addr, text));
}

/* A lookup has no port, and joins any connection to its host, whose remedy covers it too. */
static struct target *find(struct denials *denials, const struct target *wanted)
{
    for (size_t i = 0; i < denials->count; i++) {
        struct target *known = &denials->targets[i];
        if (known->reason != wanted->reason || strcmp(known->name, wanted->name) != 0)
            continue;
        if (!known->port || !wanted->port ||
            (known->port == wanted->port && strcmp(known->remedy, wanted->remedy) == 0))
            return known;
    }
    return NULL;
}

/* Returns whether the denial is counted. `fresh` is left with whatever is not needed. */
static bool merge(struct denials *denials, struct target *fresh)
{
    struct target *known = find(denials, fresh);
    if (known && (known->port || !fresh->port)) {
        known->count++;
        return true;
    }
    if (!known && denials->count == MAX_TARGETS)
        return false;
    if (!known)
        known = &denials->targets[denials->count++];
    struct target replaced = *known;
    *known = *fresh;
    known->count = replaced.count + 1;
    *fresh = replaced;
    return true;
}

void denials_note(struct denials *denials, const struct policy *policy,
                  const struct audit_record *record)
{
    struct buf name = {0};
    struct buf remedy = {0};
    struct audit_record denial = *record;
    if (denial.host && !*denial.host)
        denial.host = NULL;
    append_name(&name, &denial);
    append_remedy(&remedy, policy, &denial);
    struct target fresh = {
        .name = strdup(buf_text(&name)),
        .remedy = strdup(buf_text(&remedy)),
        .port = port_of(record),
        .reason = record->reason,
    };
    if (name.failed || !fresh.name || !fresh.remedy || !merge(denials, &fresh))
        denials->others++;
    target_free(&fresh);
    buf_free(&name);
    buf_free(&remedy);
}

void sandbox_log_denial(struct sandbox *sandbox, const struct audit_record *record)
{
    audit_fold(record);
    if (sandbox->denials)
        denials_note(sandbox->denials, sandbox->policy, record);
}

void denials_report(const struct denials *denials, struct buf *out)
{
    for (size_t i = 0; i < denials->count; i++) {
        const struct target *target = &denials->targets[i];
        const char *reason = reason_name(target->reason);
        buf_printf(out, "postern: denied %s", target->name);
        if (target->port)
            buf_printf(out, ":%u", target->port);
        buf_printf(out, " (%" PRIu64 " time%s, %s): %s\n", target->count,
                   target->count == 1 ? "" : "s", reason ? reason : "no reason",
                   reason_explain(target->reason));
        if (*target->remedy)
            buf_printf(out, "    %s\n", target->remedy);
    }
    if (denials->others)
        buf_printf(out, "postern: denied %" PRIu64 " more; see the audit log\n", denials->others);
}
