#include "cli/log/show.h"

#include <inttypes.h>

#include "cli/log/record.h"

/* A record's columns have fixed widths, so that it can be shown before the next is known. */
enum {
    TIME_WIDTH = 24,
    SANDBOX_WIDTH = 8,
    EVENT_WIDTH = 7,
    VERDICT_WIDTH = 8,
    TARGET_WIDTH = 32,
    STRAY_MAX = 200, /* bytes shown of a line that is no record */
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

const char *show_size(uint64_t bytes, char text[SIZE_TEXT_SIZE])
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
        buf_printf(text, "up %s down %s", show_size(field_number(record, "bytes_up"), up),
                   show_size(field_number(record, "bytes_down"), down));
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
