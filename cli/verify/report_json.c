#include <string.h>

#include "cli/verify/report_forms.h"

static json_t *describe_bytes(const void *data, size_t size)
{
    struct buf text = {0};
    text_escape(&text, data, size);
    json_t *string = text.failed ? NULL : json_string(buf_text(&text));
    buf_free(&text);
    return string;
}

static json_t *describe_buf(const struct buf *bytes)
{
    return describe_bytes(buf_data(bytes), buf_size(bytes));
}

/* Takes both, and gives NULL if either is. */
static json_t *extend(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *describe_row(const struct row *row)
{
    char time[REPORT_TIME_SIZE];
    // clang-format off
    return json_pack("{ss ss so ss ss? so so ss sb sb ss so}",
        "check", row->check,
        "group", group_names[row->group].word,
        "probe", describe_buf(&row->probe),
        "time", report_time(time, row->time_ms),
        "policy", row->policy[0] ? row->policy : NULL,
        "expected", describe_buf(&row->expected),
        "actual", describe_buf(&row->actual),
        "result", result_names[row->result],
        "planned", !row->unplanned,
        "declared_open", row->declared_open,
        "nonce", row->nonce,
        "record", row->record ? json_integer((json_int_t)row->record) : json_null());
    // clang-format on
}

static json_t *describe_rows(const struct report *report)
{
    json_t *rows = json_array();
    for (enum group group = 0; group < GROUP_COUNT; group++) {
        list_each (node, &report->rows) {
            const struct row *row = CONTAINER_OF(node, struct row, link);
            if (row->group == group)
                rows = extend(rows, describe_row(row));
        }
    }
    return rows;
}

static json_t *describe_plan(const struct report *report)
{
    json_t *open = json_array();
    for (size_t i = 0; i < OPENING_COUNT; i++) {
        if ((report->open & opening_names[i].kinds) == opening_names[i].kinds)
            open = extend(open, json_string(opening_names[i].name));
    }
    return json_pack("{so ss so}", "path",
                     describe_bytes(report->plan_path, strlen(report->plan_path)), "sha256",
                     report->plan_sha256, "open", open);
}

static json_t *describe_enter(char *const *enter)
{
    json_t *words = enter ? json_array() : json_null();
    for (; enter && *enter; enter++)
        words = extend(words, describe_bytes(*enter, strlen(*enter)));
    return words;
}

static json_t *describe_totals(struct totals totals)
{
    return json_pack("{sI sI sI sI sI}", "pass", (json_int_t)totals.results[RESULT_PASS], "fail",
                     (json_int_t)totals.results[RESULT_FAIL], "inconclusive",
                     (json_int_t)totals.results[RESULT_INCONCLUSIVE], "not_run",
                     (json_int_t)totals.results[RESULT_NOT_RUN], "unplanned",
                     (json_int_t)totals.unplanned);
}

void report_json(struct buf *out, const struct report *report)
{
    char time[REPORT_TIME_SIZE];
    // clang-format off
    json_t *all = json_pack("{si ss ss ss so so so sO so}",
        "version", 1,
        "postern", POSTERN_VERSION,
        "result", report_passes(report) ? "pass" : "fail",
        "time", report_time(time, report->time_ms),
        "totals", describe_totals(report_count(report, GROUP_COUNT)),
        "plan", describe_plan(report),
        "enter", describe_enter(report->enter),
        "facts", report->facts,
        "rows", describe_rows(report));
    // clang-format on
    char *text = json_dumps(all, JSON_INDENT(2));
    buf_printf(out, "%s\n", text ? text : "");
    out->failed |= !text;
    free(text);
    json_decref(all);
}
