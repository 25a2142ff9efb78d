#include "worker/sandbox/denials.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sys/loop.h"
#include "worker/sandbox/recent.h"
#include "worker/sandbox/remedy.h"

enum {
    MAX_TARGETS = 100,
    MAX_TARGETS_WITH_ALTERNATIVES = 5, /* in a longer list, they would bury the rest */
    MAX_REACHED = 16,
    HARMLESS_MS = 30000, /* longer than a resolver waits for its other question */
};

/* A host or an address, with all that was denied to it for one reason and with one remedy. */
struct target {
    char *name;
    uint16_t port;
    enum reason reason;
    struct remedy remedy;
    bool is_lookup;
    uint32_t pid;  /* of the latest */
    uint64_t conn; /* likewise */
    uint64_t count;
};

struct denials {
    struct target targets[MAX_TARGETS];
    size_t count;
    uint64_t others;
    bool others_denied; /* not all of those were failures */
    char hostname[NAME_SIZE];
    struct {
        char host[NAME_SIZE];
        uint64_t at_ms;
    } reached[MAX_REACHED]; /* the hosts of the latest connections that worked */
    size_t next_reached;
    uint8_t refused[(UINT16_MAX + 1) / 8]; /* a bit for each port */
};

struct denials *denials_new(const char *hostname)
{
    struct denials *denials = calloc(1, sizeof *denials);
    if (denials && name_canonical(denials->hostname, hostname, strlen(hostname)) < 0)
        denials->hostname[0] = '\0';
    return denials;
}

static void target_free(struct target *target)
{
    free(target->name);
    remedy_free(&target->remedy);
}

void denials_free(struct denials *denials)
{
    for (size_t i = 0; denials && i < denials->count; i++)
        target_free(&denials->targets[i]);
    free(denials);
}

/* Whether it concerns one question about a name, of the several that a client asks. */
static bool is_partial(const struct target *target)
{
    return target->is_lookup && (target->reason == REASON_RESOLVE_FAILED ||
                                 target->reason == REASON_ADDRESS_NOT_ALLOWED);
}

/* Whether `name` is the first `size` bytes of `stem`, with a search domain appended. */
static bool is_expansion(const struct sandbox *sandbox, const char *name, const char *stem,
                         size_t size)
{
    if (strncmp(name, stem, size) != 0 || name[size] != '.')
        return false;
    const char *domain;
    for (size_t i = 0; (domain = sandbox->names->search_domain(sandbox, i)); i++) {
        if (strcmp(name + size + 1, domain) == 0)
            return true;
    }
    return false;
}

/* Noting. */

static void append_name(struct buf *out, const char *host, const struct audit_record *record)
{
    char text[ADDR_TEXT_SIZE];
    const struct addr *addr = &record->destination.addr;
    if (host)
        text_escape(out, host, strlen(host));
    else if (record->event == AUDIT_DNS)
        buf_append_text(out, "(a DNS message)");
    else if (!addr->family)
        buf_append_text(out, "(no address)");
    else if (addr->family == AF_INET6 && remedy_port(record))
        buf_printf(out, "[%s]", addr_format(addr, text));
    else
        buf_append_text(out, addr_format(addr, text));
}

static size_t find_reached(const struct denials *denials, const char *host)
{
    size_t i = 0;
    while (i < MAX_REACHED && strcmp(denials->reached[i].host, host) != 0)
        i++;
    return i;
}

static bool was_just_reached(const struct denials *denials, const char *host)
{
    size_t i = find_reached(denials, host);
    return i < MAX_REACHED && loop_now_ms() - denials->reached[i].at_ms < HARMLESS_MS;
}

static bool is_same(struct target *a, struct target *b)
{
    if (a->reason != b->reason || a->port != b->port || strcmp(a->name, b->name) != 0)
        return false;
    /* A process asks for A and for AAAA, and a rule for either address will do. */
    return (is_partial(a) && a->pid == b->pid) ||
           strcmp(buf_text(&a->remedy.text), buf_text(&b->remedy.text)) == 0;
}

/* Returns whether it is counted. `fresh` is left with whatever is not needed. */
static bool merge(struct denials *denials, struct target *fresh, bool prevails)
{
    struct target *known = denials->targets;
    while (known < denials->targets + denials->count && !is_same(known, fresh))
        known++;
    if (known == denials->targets + MAX_TARGETS)
        return false;
    if (known == denials->targets + denials->count) {
        denials->count++;
        *known = *fresh;
        *fresh = (struct target){0};
    } else {
        known->pid = fresh->pid;
        known->conn = fresh->conn;
        if (prevails) {
            remedy_free(&known->remedy);
            known->remedy = fresh->remedy;
            fresh->remedy = (struct remedy){0};
        }
    }
    known->count++;
    return true;
}

void denials_count(const struct sandbox *sandbox, const struct audit_record *record)
{
    struct denials *denials = sandbox->denials;
    if (!denials)
        return;
    struct buf name = {0};
    append_name(&name, remedy_host(sandbox, record), record);
    struct target fresh = {.name = strdup(buf_text(&name)),
                           .port = remedy_port(record),
                           .reason = record->reason,
                           .is_lookup = record->event == AUDIT_DNS,
                           .pid = record->pid,
                           .conn = record->conn};
    remedy_find(&fresh.remedy, sandbox, record);
    bool harmless = is_partial(&fresh) && was_just_reached(denials, buf_text(&name));
    /* Of a name's addresses, the IPv4 one is the likeliest to work. */
    bool prevails = record->upstream.addr.family == AF_INET;
    if (!harmless && (name.failed || !fresh.name || !merge(denials, &fresh, prevails))) {
        denials->others++;
        denials->others_denied |= !reason_is_failure(record->reason);
    }
    target_free(&fresh);
    buf_free(&name);
}

void denials_note(struct sandbox *sandbox, const struct audit_record *record)
{
    recent_note(sandbox, record);
    denials_count(sandbox, record);
}

void sandbox_log_denial(struct sandbox *sandbox, const struct audit_record *record)
{
    audit_fold(record);
    denials_note(sandbox, record);
}

static void forget(struct denials *denials, size_t index)
{
    struct target *target = &denials->targets[index];
    target_free(target);
    memmove(target, target + 1, (--denials->count - index) * sizeof *target);
}

/* Whether a client could have tried `missed` on its way through the search list to `found`. */
static bool is_step_to(const struct sandbox *sandbox, const char *missed, const char *found)
{
    for (const char *dot = strchr(found, '.'); dot; dot = strchr(dot + 1, '.')) {
        size_t size = (size_t)(dot - found);
        bool is_stem = strlen(missed) == size && strncmp(missed, found, size) == 0;
        if ((is_stem || is_expansion(sandbox, missed, found, size)) &&
            is_expansion(sandbox, found, found, size))
            return true;
    }
    return is_expansion(sandbox, missed, found, strlen(found));
}

void denials_note_resolved(const struct sandbox *sandbox, const char *host)
{
    struct denials *denials = sandbox->denials;
    for (size_t i = denials ? denials->count : 0; i-- > 0;) {
        const struct target *target = &denials->targets[i];
        if (target->is_lookup && target->reason == REASON_RESOLVE_FAILED &&
            is_step_to(sandbox, target->name, host))
            forget(denials, i);
    }
}

static void note_reached(struct denials *denials, const char *name,
                         const struct audit_record *record)
{
    size_t slot = find_reached(denials, name);
    if (slot == MAX_REACHED) {
        slot = denials->next_reached++ % MAX_REACHED;
        snprintf(denials->reached[slot].host, NAME_SIZE, "%s", name);
    }
    denials->reached[slot].at_ms = loop_now_ms();

    for (size_t i = denials->count; i-- > 0;) {
        const struct target *target = &denials->targets[i];
        bool retried = target->reason == REASON_CONNECT_FAILED && target->port == record->port &&
                       target->conn < record->conn;
        if ((retried || is_partial(target)) && strcmp(target->name, name) == 0)
            forget(denials, i);
    }
}

void denials_note_close(struct sandbox *sandbox, const struct audit_record *record)
{
    /* Without a detail, it repeats the reason of a request that was noted as it failed. */
    if (record->reason == REASON_CONNECT_FAILED) {
        if (record->detail)
            denials_note(sandbox, record);
    } else if (sandbox->denials && record->bytes_down > 0 && !reason_is_failure(record->reason)) {
        struct buf name = {0};
        append_name(&name, remedy_host(sandbox, record), record);
        note_reached(sandbox->denials, buf_text(&name), record);
        buf_free(&name);
    }
}

void denials_note_refused(const struct sandbox *sandbox, const struct endpoint *loopback)
{
    struct verdict verdict =
        policy_judge_address(sandbox->policy, PROTOCOL_TCP, loopback, *sandbox->own);
    bool rule_would_help = !verdict.allow && verdict.reason != REASON_DENIED;
    if (sandbox->denials && rule_would_help)
        sandbox->denials->refused[loopback->port / 8] |= (uint8_t)(1U << loopback->port % 8);
}

/* Reporting. */

/* Whether `longer` is what a client that looked `stem` up makes of it with a search domain. */
static bool expands(const struct sandbox *sandbox, const struct target *longer,
                    const struct target *stem)
{
    return stem->is_lookup && is_expansion(sandbox, longer->name, stem->name, strlen(stem->name));
}

/* Whether the line for `other` says all that there is to say of `target`. */
static bool covers(const struct sandbox *sandbox, const struct target *other,
                   const struct target *target)
{
    if (!target->is_lookup)
        return false;
    if (expands(sandbox, target, other))
        return target->reason == other->reason || remedy_looks_public(other->name);
    /* The short name was found under a search domain, and it is that name that failed. */
    if (expands(sandbox, other, target) && !remedy_looks_public(target->name))
        return !other->is_lookup || other->reason == REASON_ADDRESS_NOT_ALLOWED;
    if (other->reason != target->reason || strcmp(other->name, target->name) != 0)
        return false;
    if (reason_is_failure(target->reason))
        return !other->is_lookup;
    return !target->remedy.port_known && other->remedy.port_known;
}

static bool is_shown(const struct sandbox *sandbox, const struct target *target)
{
    const struct denials *denials = sandbox->denials;
    /* Mail clients, Java and sudo look this machine up, and do without an answer. */
    const char *own = denials->hostname;
    if (target->is_lookup &&
        (strcmp(target->name, own) == 0 || is_expansion(sandbox, target->name, own, strlen(own))))
        return false;
    for (size_t i = 0; i < denials->count; i++) {
        if (covers(sandbox, &denials->targets[i], target))
            return false;
    }
    return true;
}

static void append_buf(struct buf *out, const struct buf *text)
{
    buf_append(out, buf_data(text), buf_size(text));
}

static void report_target(const struct target *target, bool with_alternative, struct buf *out)
{
    const struct remedy *remedy = &target->remedy;
    const char *reason = reason_name(target->reason);
    buf_printf(out, "postern: %s %s",
               reason_is_failure(target->reason) ? "could not reach" : "denied", target->name);
    if (target->port)
        buf_printf(out, ":%u", target->port);
    buf_printf(out, " (%" PRIu64 " time%s, %s): %s\n", target->count, target->count == 1 ? "" : "s",
               reason ? reason : "no reason", reason_explain(target->reason));

    if (buf_size(&remedy->text)) {
        buf_append_text(out, "    ");
        append_buf(out, &remedy->text);
        buf_append_text(out, "\n");
    }
    if (buf_size(&remedy->wider) && with_alternative) {
        buf_append_text(out, remedy->port_known ? "    or, if its address is private: "
                                                : "    or, if it is not a public web server: ");
        append_buf(out, &remedy->wider);
        buf_append_text(out, "\n");
    }
}

void denials_report(const struct sandbox *sandbox, struct buf *out, json_t *refused)
{
    const struct denials *denials = sandbox->denials;
    size_t shown_count = 0;
    for (size_t i = 0; i < denials->count; i++)
        shown_count += is_shown(sandbox, &denials->targets[i]);
    for (size_t i = 0; i < denials->count; i++) {
        const struct target *target = &denials->targets[i];
        if (is_shown(sandbox, target))
            report_target(target, shown_count <= MAX_TARGETS_WITH_ALTERNATIVES, out);
    }
    if (denials->others)
        buf_printf(out, "postern: denied %" PRIu64 " more; see the audit log\n", denials->others);

    for (unsigned port = 1; port <= UINT16_MAX && json_array_size(refused) < MAX_TARGETS; port++) {
        if (denials->refused[port / 8] & 1U << port % 8)
            json_array_append_new(refused, json_integer(port));
    }
}

bool denials_any(const struct sandbox *sandbox)
{
    const struct denials *denials = sandbox->denials;
    for (size_t i = 0; i < denials->count; i++) {
        const struct target *target = &denials->targets[i];
        if (!reason_is_failure(target->reason) && is_shown(sandbox, target))
            return true;
    }
    return denials->others_denied;
}
