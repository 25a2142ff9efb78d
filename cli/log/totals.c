#include "cli/log/totals.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "cli/log/record.h"
#include "cli/log/show.h"
#include "policy/verdict.h"
#include "wire/name.h"

enum {
    HOSTS_MAX = 10000,
    HOST_WIDTH_MAX = 48,
    MARKDOWN_ROWS_MAX = 20,
};

static json_t *row_for(json_t *totals, const json_t *record)
{
    char address[ADDR_TEXT_SIZE];
    const char *host = record_host(record, address);
    struct buf name = {0};
    append_printable(&name, host, strnlen(host, NAME_SIZE));
    const char *key = *host ? buf_text(&name) : "(no host)";
    if (json_object_size(totals) >= HOSTS_MAX && !json_object_get(totals, key))
        key = "(other hosts)";
    if (!json_object_get(totals, key))
        json_object_set_new(totals, key,
                            json_pack("{ss si si si si si si s{}}", "host", key, "connections", 0,
                                      "requests", 0, "lookups", 0, "denied", 0, "bytes_up", 0,
                                      "bytes_down", 0, "reasons"));
    json_t *row = json_object_get(totals, key);
    buf_free(&name);
    return row;
}

static const char *column_for(const json_t *record)
{
    if (field_is(record, "verdict", "deny"))
        return "denied";
    if (!field_is(record, "verdict", "allow"))
        return NULL;
    if (field_is(record, "event", "connect") || field_is(record, "event", "packet"))
        return "connections";
    if (field_is(record, "event", "request"))
        return "requests";
    return field_is(record, "event", "dns") ? "lookups" : NULL;
}

/* Only known reasons are counted by name, so a row stays small and its reasons are our own words.
 */
static void add_reason(json_t *row, const json_t *record)
{
    for (enum reason reason = REASON_NONE + 1; reason < REASON_COUNT; reason++)
        if (field_is(record, "reason", reason_name(reason)) &&
            (reason_is_failure(reason) || !field_is(record, "event", "close")))
            field_add(json_object_get(row, "reasons"), reason_name(reason), record_count(record));
}

int totals_add(json_t *totals, const json_t *record)
{
    const char *column = column_for(record);
    if (!column && !field_is(record, "event", "close"))
        return 0;
    json_t *row = row_for(totals, record);
    if (!row)
        return -ENOMEM;
    add_reason(row, record);
    if (column) {
        field_add(row, column, record_count(record));
    } else {
        field_add(row, "bytes_up", field_number(record, "bytes_up"));
        field_add(row, "bytes_down", field_number(record, "bytes_down"));
    }
    return 0;
}

static uint64_t events_of(const json_t *row)
{
    return field_number(row, "connections") + field_number(row, "requests") +
           field_number(row, "lookups") + field_number(row, "denied");
}

static int compare_rows(const void *left, const void *right)
{
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    if (events_of(a) != events_of(b))
        return events_of(a) > events_of(b) ? -1 : 1;
    return strcmp(field_text(a, "host"), field_text(b, "host"));
}

static void write_table(struct buf *out, json_t *const *rows, size_t count, bool coloured)
{
    int width = (int)strlen("HOST");
    for (size_t i = 0; i < count; i++) {
        int size = (int)strnlen(field_text(rows[i], "host"), HOST_WIDTH_MAX);
        width = size > width ? size : width;
    }
    buf_printf(out, "%-*s  %11s  %8s  %7s  %7s  %7s  %7s\n", width, "HOST", "CONNECTIONS",
               "REQUESTS", "LOOKUPS", "DENIED", "UP", "DOWN");
    for (size_t i = 0; i < count; i++) {
        const json_t *row = rows[i];
        bool red = coloured && field_number(row, "denied");
        char up[SIZE_TEXT_SIZE], down[SIZE_TEXT_SIZE];
        buf_printf(out,
                   "%-*s  %11" PRIu64 "  %8" PRIu64 "  %7" PRIu64 "  %s%7" PRIu64 "%s  %7s  %7s\n",
                   width, field_text(row, "host"), field_number(row, "connections"),
                   field_number(row, "requests"), field_number(row, "lookups"),
                   red ? COLOUR_RED : "", field_number(row, "denied"), red ? COLOUR_OFF : "",
                   show_size(field_number(row, "bytes_up"), up),
                   show_size(field_number(row, "bytes_down"), down));
    }
}

/* In the order of the Markdown table. */
enum outcome {
    BLOCKED,
    PARTLY_BLOCKED,
    REACHED,
    FAILED,
    LOOKED_UP,
    OUTCOMES,
};

static const char *const outcome_names[] = {"**blocked**", "**partly blocked**", "reached",
                                            "failed", "looked up"};

static enum outcome outcome_of(const json_t *row)
{
    bool failed = false, blocked = false;
    for (enum reason reason = REASON_NONE + 1; reason < REASON_COUNT; reason++) {
        if (reason == REASON_OBSERVED ||
            !field_number(json_object_get(row, "reasons"), reason_name(reason)))
            continue;
        failed |= reason_is_failure(reason);
        blocked |= !reason_is_failure(reason);
    }
    blocked |= !failed && field_number(row, "denied");
    bool reached = field_number(row, "bytes_up") || field_number(row, "bytes_down") ||
                   (field_number(row, "connections") && !failed);
    if (blocked)
        return reached ? PARTLY_BLOCKED : BLOCKED;
    if (reached)
        return REACHED;
    return failed ? FAILED : LOOKED_UP;
}

/*
 * The workload chooses names. In a code span none becomes a link, an image or a mention, and only a
 * backtick or a bar could end the span. The rest is for renderers that take HTML first.
 */
static void append_code_span(struct buf *out, const char *text)
{
    buf_append_text(out, "`");
    for (; *text; text++)
        buf_printf(out, strchr("`|<>&", *text) ? "\\x%02x" : "%c", *text);
    buf_append_text(out, "`");
}

static void write_markdown_row(struct buf *out, json_t *row, enum outcome outcome)
{
    char up[SIZE_TEXT_SIZE], down[SIZE_TEXT_SIZE];
    buf_append_text(out, "| ");
    append_code_span(out, field_text(row, "host"));
    buf_printf(out, " | %s | %" PRIu64 " | %s | %s |", outcome_names[outcome],
               field_number(row, "connections"), show_size(field_number(row, "bytes_up"), up),
               show_size(field_number(row, "bytes_down"), down));
    json_t *reasons = json_object_get(row, "reasons");
    const char *reason, *separator = " ";
    const json_t *count;
    json_object_foreach (reasons, reason, count) {
        buf_printf(out, "%s%s (%lld)", separator, reason, (long long)json_integer_value(count));
        separator = ", ";
    }
    buf_append_text(out, " |\n");
}

/* Each outcome has a limit of its own, so that a flood of denials cannot hide what was reached. */
static void write_markdown(struct buf *out, json_t *const *rows, size_t count)
{
    if (count == 0) {
        buf_append_text(out, "Nothing was reached, and nothing was blocked.\n");
        return;
    }
    buf_append_text(out, "| Host | Result | Connections | Sent | Received | Reasons |\n"
                         "|---|---|--:|--:|--:|---|\n");
    for (enum outcome outcome = 0; outcome < OUTCOMES; outcome++) {
        size_t found = 0;
        for (size_t i = 0; i < count; i++)
            if (outcome_of(rows[i]) == outcome && ++found <= MARKDOWN_ROWS_MAX)
                write_markdown_row(out, rows[i], outcome);
        if (found > MARKDOWN_ROWS_MAX)
            buf_printf(out, "| and %zu more | %s | | | | |\n", found - MARKDOWN_ROWS_MAX,
                       outcome_names[outcome]);
    }
}

void totals_write(struct buf *out, json_t *totals, enum totals_format format, bool coloured)
{
    json_t **rows = (json_t **)calloc(json_object_size(totals) + 1, sizeof(json_t *));
    if (!rows) {
        out->failed = true;
        return;
    }
    size_t count = 0;
    const char *host;
    json_t *row;
    json_object_foreach (totals, host, row)
        rows[count++] = row;
    qsort((void *)rows, count, sizeof(json_t *), compare_rows);
    if (format == TOTALS_JSON) {
        buf_append_text(out, "[");
        for (size_t i = 0; i < count; i++) {
            buf_append_text(out, i ? ",\n  " : "\n  ");
            append_json(out, rows[i], 0);
        }
        buf_append_text(out, "\n]\n");
    } else if (format == TOTALS_MARKDOWN) {
        write_markdown(out, rows, count);
    } else {
        write_table(out, rows, count, coloured);
    }
    free((void *)rows);
}
