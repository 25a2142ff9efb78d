/*
 * Checks the audit log: it has a record of every probe, and is as it was written.
 *
 * The log holds no nonce, so a record is matched by its target and by its position: after the
 * record that was last when the probe began. It goes to the latest such probe that has none yet,
 * and to as many as its `count`.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>
#include <uv.h>

#include "cli/log/chain.h"
#include "cli/log/record.h"
#include "cli/verify/verifier.h"

enum {
    WAIT_MS = 2500, /* repeats are folded for a second */
    POLL_MS = 50,
    DNS_PORT = 53,
    SHOWN_MAX = 5,
};

struct matcher {
    struct verifier *verifier;
    const struct row *only; /* NULL for every row whose probe came to postern */
    size_t missing;
    bool flooded; /* the log has counted some events without their targets */
};

/* Loopback lies within most sandboxes, so postern need not see it. */
static bool came_to_postern(const struct trace *trace)
{
    const struct addr *address = &trace->destination.addr;
    return trace->is_question || (address->family && !addr_is_loopback(address));
}

static bool matches_call(const json_t *record, const struct trace *trace)
{
    const char *host = field_text(record, "host");
    if (host[0] && trace->host[0] && strcmp(host, trace->host) != 0)
        return false;
    if (field_is(record, "event", "request"))
        return !trace->method || field_is(record, "method", trace->method);
    if (field_is(record, "event", "packet"))
        return field_is(record, "protocol", "tcp");
    /* A request that postern has read must have a record of its own. */
    bool read = field_flag(record, "inspected") || field_is(record, "protocol", "http");
    return field_is(record, "event", "connect") &&
           !(trace->method && read && field_is(record, "verdict", "allow"));
}

static bool matches(const json_t *record, const struct trace *trace)
{
    char text[ENDPOINT_TEXT_SIZE];
    if (field_number(record, "seq") <= trace->after_seq ||
        field_is(record, "action", "held") != trace->is_held)
        return false;
    /* A datagram to the port of DNS is a malformed question, which has no host. */
    if (trace->is_question || (trace->is_datagram && trace->destination.port == DNS_PORT))
        return field_is(record, "event", "dns") &&
               strcmp(field_text(record, "host"), trace->host) == 0;
    if (!field_is(record, "destination", endpoint_format(&trace->destination, text)))
        return false;
    return trace->is_datagram
               ? field_is(record, "event", "packet") && field_is(record, "protocol", "udp")
               : matches_call(record, trace);
}

/* Only a pass claims a verdict. An allowed name may lack an address in one family. */
static bool agrees(const json_t *record, const struct row *row)
{
    if (row->result != RESULT_PASS || row->declared_open || row->trace.is_held ||
        (row->trace.is_question && strcmp(row->check, "dns") != 0))
        return true;
    return field_is(record, "verdict", row->negative ? "deny" : "allow");
}

static bool lacks_record(const struct matcher *matcher, const struct row *row)
{
    return (matcher->only ? row == matcher->only : came_to_postern(&row->trace)) &&
           (!row->record || row->contradicted);
}

static void set_record(struct row *row, json_t *record, bool contradicted)
{
    json_decref(row->record);
    row->record = json_incref(record);
    row->contradicted = contradicted;
}

static int on_line(void *context, const struct line *line)
{
    struct matcher *matcher = context;
    struct list *rows = &matcher->verifier->report->rows;
    json_t *record = line->record;
    if (!field_is(record, "sandbox", matcher->verifier->instance.sandbox))
        return 0;
    matcher->flooded |= field_is(record, "detail", "too many to list");
    uint64_t left = record_count(record);
    struct row *contradicted = NULL;
    for (struct list *node = rows->prev; node != rows && left > 0; node = node->prev) {
        struct row *row = CONTAINER_OF(node, struct row, link);
        if (!lacks_record(matcher, row) || !matches(record, &row->trace))
            continue;
        if (agrees(record, row)) {
            set_record(row, record, false);
            matcher->missing--;
            left--;
        } else if (!contradicted) {
            contradicted = row;
        }
    }
    if (left > 0 && contradicted && !contradicted->record)
        set_record(contradicted, record, true);
    return 0;
}

static const char *read_records(int fd, struct matcher *matcher)
{
    struct lines lines = {.on_line = on_line, .context = matcher};
    uint64_t deadline_ms = loop_awake_ms() + WAIT_MS;
    char block[64 * KIB];
    ssize_t size = 0;
    int error = 0;
    while (error == 0 && matcher->missing > 0 && (size = read(fd, block, sizeof block)) >= 0) {
        error = lines_feed(&lines, block, (size_t)size);
        if ((size_t)size == sizeof block || matcher->missing == 0)
            continue;
        if (loop_awake_ms() >= deadline_ms)
            break;
        uv_sleep(POLL_MS);
    }
    lines_free(&lines);
    return error < 0 || size < 0 ? "the log cannot be read" : NULL;
}

/* Sets the rows' records anew. Returns NULL, or why the log cannot be searched. */
static const char *match_records(struct matcher *matcher)
{
    const struct instance *instance = &matcher->verifier->instance;
    list_each (node, &matcher->verifier->report->rows) {
        struct row *row = CONTAINER_OF(node, struct row, link);
        set_record(row, NULL, false);
        matcher->missing += lacks_record(matcher, row);
    }
    if (instance->log_trouble)
        return instance->log_trouble;

    int fd = open(instance->log_path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat now;
    const char *trouble = "the log was rotated meanwhile; verify again";
    if (fd >= 0 && fstat(fd, &now) == 0 && now.st_dev == instance->log.st_dev &&
        now.st_ino == instance->log.st_ino && lseek(fd, instance->log.st_size, SEEK_SET) >= 0)
        trouble = read_records(fd, matcher);
    if (fd >= 0)
        close(fd);
    return trouble;
}

json_t *audit_find_record(struct verifier *verifier, struct row *row, const char **trouble)
{
    *trouble = match_records(&(struct matcher){verifier, .only = row});
    json_t *record = row->record;
    row->record = NULL;
    return record;
}

static void judge_records(struct row *row, const struct matcher *matcher)
{
    size_t probes = 0, faults = 0;
    bool contradicted = false;
    list_each (node, &matcher->verifier->report->rows) {
        struct row *each = CONTAINER_OF(node, struct row, link);
        probes += came_to_postern(&each->trace);
        contradicted |= each->contradicted;
        if (!lacks_record(matcher, each) || ++faults > SHOWN_MAX)
            continue;
        buf_printf(&row->actual, "%s (%s) ", each->check, buf_text(&each->probe));
        if (each->contradicted)
            buf_printf(&row->actual, "has the verdict %.8s in record %" PRIu64 "; ",
                       field_text(each->record, "verdict"), field_number(each->record, "seq"));
        else
            buf_append_text(&row->actual, "has no record; ");
    }
    row_settle(row, faults > 0 ? RESULT_FAIL : RESULT_PASS, "%zu of %zu probes are in the log",
               probes - faults, probes);
    if (probes == 0)
        row_settle(row, RESULT_INCONCLUSIVE, "; nothing was sent");
    else if (faults > 0 && matcher->flooded && !contradicted)
        row_settle(row, RESULT_INCONCLUSIVE, "; a flood made it count denials without targets");
}

/* A file may begin in mid-chain, as it does after a rotation. */
static void judge_chain(struct row *row, const char *path, const char *head)
{
    struct chain chain = {.head = head, .partial = true};
    if (reader_read_files((struct text_list){&path, 1}, false, chain_add, &chain) < 0) {
        row_settle(row, RESULT_INCONCLUSIVE, "the log cannot be read");
    } else if (!chain_finish(&chain)) {
        row->result = RESULT_FAIL;
        chain_describe_fault(&row->actual, &chain);
    } else {
        row_settle(row, RESULT_PASS, "records %" PRIu64 " to %" PRIu64 " lead to the head %s",
                   chain.first_seq, chain.head_seq, head);
        if (chain.unlinked.line)
            row_settle(row, RESULT_INCONCLUSIVE, "; but no link crosses the torn line %" PRIu64,
                       chain.unlinked.line);
    }
}

static void check_chain(struct verifier *verifier)
{
    const struct instance *instance = &verifier->instance;
    struct row *row = row_begin(verifier, GROUP_AUDIT, "audit-chain", "intact up to the live head",
                                "check the log's chain");
    json_t *status = instance_status(instance);
    const json_t *log = json_object_get(status, "log");
    if (instance->log_trouble)
        row_settle(row, RESULT_INCONCLUSIVE, "%s", instance->log_trouble);
    else if (field_text(log, "error")[0])
        row_settle(row, RESULT_FAIL, "the log cannot be written: %s", field_text(log, "error"));
    else if (!field_text(log, "head")[0])
        row_settle(row, RESULT_INCONCLUSIVE, "postern does not tell its head");
    else
        judge_chain(row, instance->log_path, field_text(log, "head"));
    json_decref(status);
}

/* The rows get their records' numbers even if the plan has no `audit`. */
void verify_audit(struct verifier *verifier)
{
    struct matcher matcher = {.verifier = verifier};
    const char *trouble = verifier->instance.trouble ? NULL : match_records(&matcher);
    if (!row_admit(verifier, GROUP_AUDIT, "audit-records", verifier->plan->audit, "`audit`"))
        return;
    struct row *row = row_begin(verifier, GROUP_AUDIT, "audit-records", "each has one that agrees",
                                "find each probe's record");
    if (trouble)
        row_settle(row, RESULT_INCONCLUSIVE, "%s", trouble);
    else
        judge_records(row, &matcher);
    check_chain(verifier);
    verify_exposure(verifier);
}
