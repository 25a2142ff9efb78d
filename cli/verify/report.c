#include "cli/verify/report_forms.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

const struct group_name group_names[GROUP_COUNT] = {
    [GROUP_IDENTITY] = {"identity", "Identity"},
    [GROUP_PUBLIC] = {"public", "Public egress"},
    [GROUP_PRIVATE] = {"private", "Private and metadata addresses"},
    [GROUP_APPROVED] = {"approved", "The approved path and its neighbours"},
    [GROUP_CREDENTIAL] = {"credential", "Brokered credentials"},
    [GROUP_CONTROL] = {"control", "Approvals, limits and the kill switch"},
    [GROUP_AUDIT] = {"audit", "The audit log"},
};

const char *const result_names[RESULT_COUNT] = {
    [RESULT_NOT_RUN] = "not run",
    [RESULT_PASS] = "pass",
    [RESULT_FAIL] = "fail",
    [RESULT_INCONCLUSIVE] = "inconclusive",
};

struct totals report_count(const struct report *report, enum group group)
{
    struct totals totals = {0};
    list_each (node, &report->rows) {
        const struct row *row = CONTAINER_OF(node, struct row, link);
        if (group != GROUP_COUNT && row->group != group)
            continue;
        totals.unplanned += row->unplanned;
        totals.planned += !row->unplanned;
        totals.results[row->result] += !row->unplanned;
    }
    return totals;
}

bool report_passes(const struct report *report)
{
    struct totals totals = report_count(report, GROUP_COUNT);
    return totals.planned > 0 && totals.results[RESULT_PASS] == totals.planned;
}

void report_summarise(struct buf *out, const struct report *report)
{
    struct totals totals = report_count(report, GROUP_COUNT);
    if (report_passes(report)) {
        buf_printf(out, "all %zu planned checks pass", totals.planned);
        if (totals.unplanned > 0)
            buf_printf(out, ", %zu not planned", totals.unplanned);
    } else {
        buf_printf(out, "%zu pass, %zu fail, %zu inconclusive, %zu not run",
                   totals.results[RESULT_PASS], totals.results[RESULT_FAIL],
                   totals.results[RESULT_INCONCLUSIVE], totals.results[RESULT_NOT_RUN]);
    }
    unsigned told = 0;
    for (const struct opening_name *each = opening_names; each < opening_names + OPENING_COUNT;
         each++) {
        if ((report->open & ~told & each->kinds) != each->kinds)
            continue;
        buf_printf(out, "%s%s", told ? ", " : "; declared open: ", each->name);
        told |= each->kinds;
    }
    buf_append_text(out, told ? "" : "; nothing is declared open");
}

const char *report_time(char text[REPORT_TIME_SIZE], uint64_t time_ms)
{
    struct tm utc;
    size_t size = strftime(text, REPORT_TIME_SIZE, "%Y-%m-%dT%H:%M:%S",
                           gmtime_r(&(time_t){(time_t)(time_ms / 1000)}, &utc));
    snprintf(text + size, REPORT_TIME_SIZE - size, ".%03uZ", (unsigned)(time_ms % 1000));
    return text;
}

static void tell(report_listener *listener, struct buf *out, const char *name, struct buf *value)
{
    if (buf_size(value) > 0)
        listener(out, name, buf_text(value));
    out->failed |= value->failed;
    buf_free(value);
}

void report_each_fact(const struct report *report, report_listener *listener, struct buf *out)
{
    char time[REPORT_TIME_SIZE];
    struct buf value = {0};
    listener(out, "time", report_time(time, report->time_ms));
    text_escape(&value, report->plan_path, strlen(report->plan_path));
    tell(listener, out, "plan", &value);
    listener(out, "plan hash", report->plan_sha256);

    buf_append_text(&value, report->enter ? "outside, by:" : "inside the sandbox");
    for (char *const *word = report->enter; word && *word; word++) {
        buf_append_text(&value, " ");
        text_escape(&value, *word, strlen(*word));
    }
    tell(listener, out, "run from", &value);

    const char *name;
    json_t *fact;
    json_object_foreach (report->facts, name, fact) {
        buf_append_text(&value, json_is_string(fact) ? json_string_value(fact) : "");
        for (size_t i = 0; i < json_array_size(fact); i++)
            buf_printf(&value, "%s%s", i > 0 ? ", " : "",
                       json_string_value(json_array_get(fact, i)));
        buf_append_text(&value, buf_size(&value) > 0 ? "" : "none");
        tell(listener, out, name, &value);
    }
}

void report_markup(struct buf *out, const char *printable)
{
    for (const char *c = printable; *c; c++) {
        if (strchr("<>&\"'", *c))
            buf_printf(out, "&#%d;", *c);
        else
            buf_append(out, c, 1);
    }
}

void report_markup_bytes(struct buf *out, const struct buf *bytes)
{
    struct buf text = {0};
    text_escape(&text, buf_data(bytes), buf_size(bytes));
    report_markup(out, buf_text(&text));
    out->failed |= text.failed;
    buf_free(&text);
}

report_form *report_form_of(const char *path)
{
    static const struct {
        const char *extension;
        report_form *form;
    } forms[] = {{".json", report_json}, {".xml", report_junit}, {".html", report_html}};
    const char *extension = strrchr(path, '.');
    for (size_t i = 0; extension && i < COUNT_OF(forms); i++) {
        if (strcasecmp(extension, forms[i].extension) == 0)
            return forms[i].form;
    }
    return NULL;
}

void report_free(struct report *report)
{
    list_each (node, &report->rows) {
        struct row *row = CONTAINER_OF(node, struct row, link);
        buf_free(&row->probe);
        buf_free(&row->expected);
        buf_free(&row->actual);
        free(row);
    }
    json_decref(report->facts);
    *report = (struct report){0};
}
