/* The report as JSON. docs/verify.md lists its members. */
#include "cli/verify/report.h"

/* Takes both, and gives NULL if either is. */
static json_t *extend(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *describe_row(struct row *row)
{
    // clang-format off
    return json_pack("{ss ss ss ss ss? ss ss ss sb sb ss sO?}",
        "check", row->check,
        "group", group_names[row->group].word,
        "probe", buf_text(&row->probe),
        "time", row->time,
        "policy", row->policy[0] ? row->policy : NULL,
        "expected", buf_text(&row->expected),
        "actual", buf_text(&row->actual),
        "result", result_names[row->result],
        "planned", !row->unplanned,
        "declared_open", row->declared_open,
        "nonce", row->nonce,
        "record", json_object_get(row->record, "seq"));
    // clang-format on
}

static json_t *describe_rows(const struct report *report)
{
    json_t *rows = json_array();
    for (enum group group = 0; group < GROUP_COUNT; group++) {
        list_each (node, &report->rows) {
            struct row *row = CONTAINER_OF(node, struct row, link);
            if (row->group == group)
                rows = extend(rows, describe_row(row));
        }
    }
    return rows;
}

static json_t *describe_plan(const struct report *report)
{
    json_t *open = json_array();
    for (size_t i = 0; i < OPEN_NAME_COUNT; i++) {
        if ((report->open & open_names[i].kinds) == open_names[i].kinds)
            open = extend(open, json_string(open_names[i].name));
    }
    return json_pack("{so ss so}", "path",
                     escaped_string(report->plan_path, strlen(report->plan_path)), "sha256",
                     report->plan_sha256, "open", open);
}

static json_t *describe_enter(char *const *enter)
{
    json_t *words = enter ? json_array() : json_null();
    for (; enter && *enter; enter++)
        words = extend(words, escaped_string(*enter, strlen(*enter)));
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
    // clang-format off
    json_t *all = json_pack("{si ss ss ss so so so sO so}",
        "version", 1,
        "postern", POSTERN_VERSION,
        "result", report_passes(report) ? "pass" : "fail",
        "time", report->time,
        "totals", describe_totals(report_count(report, GROUP_COUNT)),
        "plan", describe_plan(report),
        "enter", describe_enter(report->enter),
        "facts", report->facts,
        "rows", describe_rows(report));
    // clang-format on
    append_json(out, all, JSON_INDENT(2));
    buf_append_text(out, "\n");
    json_decref(all);
}
