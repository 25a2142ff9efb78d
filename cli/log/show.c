#include "cli/log/show.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "cli/log/record.h"
#include "wire/name.h"

#define COLOUR_RED "\033[31m"
#define COLOUR_GREEN "\033[32m"
#define COLOUR_YELLOW "\033[33m"
#define COLOUR_CYAN "\033[36m"
#define COLOUR_DIM "\033[2m"
#define COLOUR_OFF "\033[0m"

/* A record's columns have fixed widths, so that it can be shown before the next is known. */
enum {
    TIME_WIDTH = 24,
    SANDBOX_WIDTH = 8,
    EVENT_WIDTH = 7,
    VERDICT_WIDTH = 8,
    TARGET_WIDTH = 32,
    STRAY_MAX = 200, /* bytes shown of a line that is no record */
    SIZE_TEXT_SIZE = 24,
    HOSTS_MAX = 10000,
    HOST_WIDTH_MAX = 48,
};

/* Fields that have their own spot in the line, or show only in --json. Others are KEY=VALUE. */
static const char *const placed[] = {
    "v",        "seq",        "prev",        "prev_record", "resumed",  "policy",    "conn",
    "time",     "sandbox",    "event",       "verdict",     "action",   "host",      "port",
    "protocol", "type",       "method",      "path",        "reason",   "detail",    "count",
    "bytes_up", "bytes_down", "destination", "ech",         "upstream", "irregular",
};

struct row {
    struct buf *out;
    bool coloured;
    size_t padding; /* spaces before the next text, so that no line ends with any */
};

static void put(struct row *row, const char *colour, const char *text, size_t width)
{
    size_t size = 0;
    if (*text) {
        buf_printf(row->out, "%*s%s", (int)row->padding, "", row->coloured ? colour : "");
        size_t start = buf_size(row->out);
        append_printable(row->out, text, strlen(text));
        size = buf_size(row->out) - start;
        buf_append_text(row->out, row->coloured && *colour ? COLOUR_OFF : "");
        row->padding = 0;
    }
    if (width)
        row->padding += (size < width ? width - size : 0) + 2;
    else if (size)
        row->padding = 1;
}

/* Shows and empties `text`. */
static void put_built(struct row *row, const char *colour, struct buf *text, size_t width)
{
    put(row, colour, buf_text(text), width);
    row->out->failed |= text->failed;
    buf_clear(text);
}

/* Such as "512B" or "1.5MB". */
static const char *format_size(uint64_t bytes, char text[SIZE_TEXT_SIZE])
{
    double scaled = (double)bytes / 1000;
    const char *unit = "kMGTPE";
    for (; scaled >= 999.95; unit++)
        scaled /= 1000;
    if (bytes < 1000)
        snprintf(text, SIZE_TEXT_SIZE, "%" PRIu64 "B", bytes);
    else
        snprintf(text, SIZE_TEXT_SIZE, "%.1f%cB", scaled, *unit);
    return text;
}

/* The verdict and target columns. An action takes whichever of them is free. */
static void put_outcome(struct row *row, const json_t *record, struct buf *text)
{
    const char *verdict = field_text(record, "verdict"), *action = field_text(record, "action");
    const char *colour = field_is(record, "event", "tamper") ? COLOUR_RED : COLOUR_CYAN;
    record_append_target(text, record);
    if (field_is(record, "verdict", "allow") && field_is(record, "reason", "observed")) {
        put(row, COLOUR_YELLOW, "observed", VERDICT_WIDTH);
    } else if (*verdict) {
        put(row, strcmp(verdict, "allow") == 0 ? COLOUR_GREEN : COLOUR_RED, verdict, VERDICT_WIDTH);
    } else if (buf_size(text) == 0 && *action) {
        put(row, colour, action, VERDICT_WIDTH + 2 + TARGET_WIDTH);
        return;
    } else {
        put(row, colour, action, VERDICT_WIDTH);
    }
    put_built(row, "", text, TARGET_WIDTH);
    put(row, colour, *verdict ? action : "", 0);
}

static void put_details(struct row *row, const json_t *record, struct buf *text)
{
    static const char *const words[] = {"protocol", "type", "method", "path"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        put(row, "", field_text(record, words[i]), 0);
    char up[SIZE_TEXT_SIZE], down[SIZE_TEXT_SIZE];
    if (json_object_get(record, "bytes_up"))
        buf_printf(text, "up %s down %s", format_size(field_number(record, "bytes_up"), up),
                   format_size(field_number(record, "bytes_down"), down));
    put_built(row, "", text, 0);
    if (field_is(record, "event", "connect") && *field_text(record, "host") &&
        *field_text(record, "upstream"))
        buf_printf(text, "at %s", field_text(record, "upstream"));
    put_built(row, "", text, 0);
    if (!field_is(record, "reason", "observed"))
        put(row, COLOUR_RED, field_text(record, "reason"), 0);
    if (*field_text(record, "detail"))
        buf_printf(text, "(%s)", field_text(record, "detail"));
    put_built(row, "", text, 0);
    if (record_count(record) > 1)
        buf_printf(text, "x%" PRIu64, record_count(record));
    put_built(row, COLOUR_YELLOW, text, 0);
    if (field_is(record, "event", "policy") && *field_text(record, "policy"))
        buf_printf(text, "policy=%.12s", field_text(record, "policy"));
    put_built(row, COLOUR_DIM, text, 0);
}

static bool is_placed(const char *key)
{
    for (size_t i = 0; i < COUNT_OF(placed); i++)
        if (strcmp(key, placed[i]) == 0)
            return true;
    return false;
}

static void put_others(struct row *row, json_t *record, struct buf *text)
{
    const char *key;
    json_t *value;
    json_object_foreach (record, key, value) {
        if (is_placed(key))
            continue;
        buf_printf(text, "%s=", key);
        /* Quoted where it could pass for several fields. */
        const char *word = json_string_value(value);
        if (word && *word && !strpbrk(word, " \""))
            buf_append_text(text, word);
        else
            append_json(text, value, JSON_COMPACT);
        put_built(row, COLOUR_DIM, text, 0);
    }
}

void show_line(struct buf *out, const struct line *line, bool coloured)
{
    struct row row = {out, coloured, 0};
    struct buf text = {0};
    if (line->record) {
        put(&row, COLOUR_DIM, field_text(line->record, "time"), TIME_WIDTH);
        put(&row, "", field_text(line->record, "sandbox"), SANDBOX_WIDTH);
        put(&row, "", field_text(line->record, "event"), EVENT_WIDTH);
        put_outcome(&row, line->record, &text);
        put_details(&row, line->record, &text);
        put_others(&row, line->record, &text);
    } else {
        if (!line_is_message(line))
            buf_printf(&text, "line %" PRIu64 " is no record: ", line->position.line);
        size_t size = line_is_message(line) || line->size < STRAY_MAX ? line->size : STRAY_MAX;
        append_printable(&text, line->text, size);
        buf_append_text(&text, size < line->size ? "..." : "");
        put_built(&row, COLOUR_DIM, &text, 0);
    }
    buf_append_text(out, "\n");
    buf_free(&text);
}

static json_t *row_for(json_t *summary, const json_t *record)
{
    char address[ADDR_TEXT_SIZE];
    const char *host = record_host(record, address);
    struct buf name = {0};
    append_printable(&name, host, strnlen(host, NAME_SIZE));
    const char *key = *host ? buf_text(&name) : "(no host)";
    if (json_object_size(summary) >= HOSTS_MAX && !json_object_get(summary, key))
        key = "(other hosts)";
    if (!json_object_get(summary, key))
        json_object_set_new(summary, key,
                            json_pack("{ss si si si si si si}", "host", key, "connections", 0,
                                      "requests", 0, "lookups", 0, "denied", 0, "bytes_up", 0,
                                      "bytes_down", 0));
    json_t *row = json_object_get(summary, key);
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

int summary_add(json_t *summary, const json_t *record)
{
    const char *column = column_for(record);
    if (!column && !field_is(record, "event", "close"))
        return 0;
    json_t *row = row_for(summary, record);
    if (!row)
        return -ENOMEM;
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
                   format_size(field_number(row, "bytes_up"), up),
                   format_size(field_number(row, "bytes_down"), down));
    }
}

void summary_write(struct buf *out, json_t *summary, bool json, bool coloured)
{
    json_t **rows = (json_t **)calloc(json_object_size(summary) + 1, sizeof(json_t *));
    if (!rows) {
        out->failed = true;
        return;
    }
    size_t count = 0;
    const char *host;
    json_t *row;
    json_object_foreach (summary, host, row)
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
