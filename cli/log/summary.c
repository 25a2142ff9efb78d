#include "cli/log/summary.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/log/record.h"
#include "cli/log/show.h"
#include "wire/name.h"

enum {
    HOSTS_MAX = 10000,
    HOST_WIDTH_MAX = 48
};

static json_t *row_for(struct summary *summary, const json_t *record)
{
    char address[ADDR_TEXT_SIZE];
    const char *host = record_host(record, address);
    struct buf name = {0};
    append_printable(&name, host, strnlen(host, NAME_SIZE));
    const char *key = *host ? buf_text(&name) : "(no host)";
    if (json_object_size(summary->hosts) >= HOSTS_MAX && !json_object_get(summary->hosts, key))
        key = "(other hosts)";
    if (!json_object_get(summary->hosts, key))
        json_object_set_new(summary->hosts, key,
                            json_pack("{ss si si si si si si}", "host", key, "connections", 0,
                                      "requests", 0, "lookups", 0, "denied", 0, "bytes_up", 0,
                                      "bytes_down", 0));
    json_t *row = json_object_get(summary->hosts, key);
    buf_free(&name);
    return row;
}

static const char *column_for(const json_t *record)
{
    if (record_is(record, "verdict", "deny"))
        return "denied";
    if (!record_is(record, "verdict", "allow"))
        return NULL;
    if (record_is(record, "event", "connect") || record_is(record, "event", "packet"))
        return "connections";
    if (record_is(record, "event", "request"))
        return "requests";
    return record_is(record, "event", "dns") ? "lookups" : NULL;
}

int summary_add(struct summary *summary, const json_t *record)
{
    const char *column = column_for(record);
    if (!column && !record_is(record, "event", "close"))
        return 0;
    if (!summary->hosts)
        summary->hosts = json_object();
    json_t *row = row_for(summary, record);
    if (!row)
        return -ENOMEM;
    if (column) {
        counter_add(row, column, record_count(record));
    } else {
        counter_add(row, "bytes_up", record_number(record, "bytes_up"));
        counter_add(row, "bytes_down", record_number(record, "bytes_down"));
    }
    return 0;
}

static uint64_t events_of(const json_t *row)
{
    return record_number(row, "connections") + record_number(row, "requests") +
           record_number(row, "lookups") + record_number(row, "denied");
}

static int compare_rows(const void *left, const void *right)
{
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    if (events_of(a) != events_of(b))
        return events_of(a) > events_of(b) ? -1 : 1;
    return strcmp(record_text(a, "host"), record_text(b, "host"));
}

static void write_table(struct buf *out, json_t *const *rows, size_t count, bool coloured)
{
    int width = (int)strlen("HOST");
    for (size_t i = 0; i < count; i++) {
        int size = (int)strnlen(record_text(rows[i], "host"), HOST_WIDTH_MAX);
        width = size > width ? size : width;
    }
    buf_printf(out, "%-*s  %11s  %8s  %7s  %7s  %7s  %7s\n", width, "HOST", "CONNECTIONS",
               "REQUESTS", "LOOKUPS", "DENIED", "UP", "DOWN");
    for (size_t i = 0; i < count; i++) {
        const json_t *row = rows[i];
        bool red = coloured && record_number(row, "denied");
        char up[SIZE_TEXT_SIZE], down[SIZE_TEXT_SIZE];
        buf_printf(out,
                   "%-*s  %11" PRIu64 "  %8" PRIu64 "  %7" PRIu64 "  %s%7" PRIu64 "%s  %7s  %7s\n",
                   width, record_text(row, "host"), record_number(row, "connections"),
                   record_number(row, "requests"), record_number(row, "lookups"),
                   red ? COLOUR_RED : "", record_number(row, "denied"), red ? COLOUR_OFF : "",
                   show_size(record_number(row, "bytes_up"), up),
                   show_size(record_number(row, "bytes_down"), down));
    }
}

void summary_write(struct buf *out, const struct summary *summary, bool json, bool coloured)
{
    json_t **rows = (json_t **)calloc(json_object_size(summary->hosts) + 1, sizeof(json_t *));
    if (!rows) {
        out->failed = true;
        return;
    }
    size_t count = 0;
    const char *host;
    json_t *row;
    json_object_foreach (summary->hosts, host, row)
        rows[count++] = row;
    qsort((void *)rows, count, sizeof(json_t *), compare_rows);
    if (json) {
        buf_append_text(out, "[");
        for (size_t i = 0; i < count; i++) {
            buf_append_text(out, i ? ",\n  " : "\n  ");
            append_json(out, rows[i], 0);
        }
        buf_append_text(out, "\n]\n");
    } else {
        write_table(out, rows, count, coloured);
    }
    free((void *)rows);
}

void summary_free(struct summary *summary)
{
    json_decref(summary->hosts);
    summary->hosts = NULL;
}
