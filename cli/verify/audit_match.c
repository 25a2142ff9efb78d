/*
 * The log holds no nonce, so a record is known by its target and by its place: after the record
 * that was last when the probe began. It goes to the latest such probe that has none yet, and to as
 * many as its `count`.
 */
#include "cli/verify/audit_match.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

#include "cli/log/reader.h"
#include "cli/log/record.h"

enum {
    WAIT_MS = 2500, /* repeats are folded for a second */
    POLL_MS = 50,
    DNS_PORT = 53,
};

struct matcher {
    struct trail *trail;
    const char *sandbox;
    size_t missing;
};

/* Loopback lies within most sandboxes, so postern need not see it. */
static bool came_to_postern(const struct trace *trace)
{
    const struct addr *address = &trace->destination.addr;
    return trace->is_question || (address->family && !addr_is_loopback(address));
}

static bool tells_of_call(const json_t *record, const struct trace *trace)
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

static bool tells_of(const json_t *record, const struct trace *trace)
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
               : tells_of_call(record, trace);
}

/* Only a pass claims a verdict. An allowed name may lack an address in one family. */
static bool agrees(const json_t *record, const struct row *row)
{
    if (row->result != RESULT_PASS || row->declared_open || row->trace.is_held ||
        (row->trace.is_question && strcmp(row->check, "dns") != 0))
        return true;
    return field_is(record, "verdict", row->negative ? "deny" : "allow");
}

static int on_line(void *context, const struct line *line)
{
    struct matcher *matcher = context;
    struct trail *trail = matcher->trail;
    json_t *record = line->record;
    if (!field_is(record, "sandbox", matcher->sandbox))
        return 0;
    trail->crowded |= field_is(record, "detail", "too many to list");
    uint64_t left = record_count(record);
    struct finding *contradicted = NULL;
    for (size_t i = trail->count; i > 0 && left > 0; i--) {
        struct finding *finding = &trail->findings[i - 1];
        if (finding->record || !tells_of(record, &finding->row->trace))
            continue;
        if (agrees(record, finding->row)) {
            finding->record = json_incref(record);
            matcher->missing--;
            left--;
        } else if (!contradicted) {
            contradicted = finding;
        }
    }
    if (left > 0 && contradicted && !contradicted->contradiction)
        contradicted->contradiction = json_incref(record);
    return 0;
}

static const char *read_records(int fd, struct matcher *matcher)
{
    struct lines lines = {.on_line = on_line, .context = matcher};
    uint64_t deadline_ms = remote_now_ms() + WAIT_MS;
    char block[64 * KIB];
    ssize_t size = 0;
    int error = 0;
    while (error == 0 && matcher->missing > 0 && (size = read(fd, block, sizeof block)) >= 0) {
        error = lines_feed(&lines, block, (size_t)size);
        if ((size_t)size == sizeof block || matcher->missing == 0)
            continue;
        if (remote_now_ms() >= deadline_ms)
            break;
        uv_sleep(POLL_MS);
    }
    lines_free(&lines);
    return error < 0 || size < 0 ? "the log cannot be read" : NULL;
}

static bool list_probes(struct trail *trail, struct report *report, const struct row *only)
{
    size_t rows = 1;
    list_each (node, &report->rows)
        rows++;
    if (!(trail->findings = calloc(rows, sizeof *trail->findings)))
        return false;
    list_each (node, &report->rows) {
        struct row *row = CONTAINER_OF(node, struct row, link);
        if (only ? row == only : came_to_postern(&row->trace))
            trail->findings[trail->count++].row = row;
    }
    return true;
}

const char *trail_follow(struct trail *trail, struct verifier *verifier, struct row *only)
{
    const struct instance *instance = &verifier->instance;
    *trail = (struct trail){0};
    if (instance->log_trouble)
        return instance->log_trouble;
    if (!list_probes(trail, verifier->report, only))
        return "out of memory";

    int fd = open(instance->log_path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat now;
    const char *trouble = "the log was rotated meanwhile; verify again";
    if (fd >= 0 && fstat(fd, &now) == 0 && now.st_dev == instance->log.st_dev &&
        now.st_ino == instance->log.st_ino && lseek(fd, instance->log.st_size, SEEK_SET) >= 0)
        trouble = read_records(fd, &(struct matcher){trail, instance->sandbox, trail->count});
    if (fd >= 0)
        close(fd);
    return trouble;
}

void trail_free(struct trail *trail)
{
    for (size_t i = 0; i < trail->count; i++) {
        json_decref(trail->findings[i].record);
        json_decref(trail->findings[i].contradiction);
    }
    free(trail->findings);
    *trail = (struct trail){0};
}
