#include "cli/verify/report.h"

#include <errno.h>
#include <stdlib.h>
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
    unsigned listed = 0;
    for (const struct open_name *each = open_names; each < open_names + OPEN_NAME_COUNT; each++) {
        if ((report->open & ~listed & each->kinds) != each->kinds)
            continue;
        buf_printf(out, "%s%s", listed ? ", " : "; declared open: ", each->name);
        listed |= each->kinds;
    }
    buf_append_text(out, listed ? "" : "; nothing is declared open");
}

void report_stamp(char time[REPORT_TIME_SIZE])
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    size_t size = strftime(time, REPORT_TIME_SIZE, "%FT%T", gmtime_r(&now.tv_sec, &(struct tm){0}));
    snprintf(time + size, REPORT_TIME_SIZE - size, ".%03ldZ", now.tv_nsec / 1000000);
}

static bool escape(struct buf *text)
{
    struct buf raw = *text;
    *text = (struct buf){.failed = raw.failed};
    text_escape(text, buf_data(&raw), buf_size(&raw));
    buf_free(&raw);
    return buf_reserve(text, 1); /* so that buf_text() cannot fail */
}

int report_escape(struct report *report)
{
    list_each (node, &report->rows) {
        struct row *row = CONTAINER_OF(node, struct row, link);
        if (!escape(&row->probe) || !escape(&row->expected) || !escape(&row->actual))
            return -ENOMEM;
    }
    return 0;
}

static void visit_built(fact_visitor *visit, struct buf *out, const char *name, struct buf *value)
{
    if (buf_size(value) > 0)
        visit(out, name, buf_text(value));
    out->failed |= value->failed;
    buf_free(value);
}

void report_each_fact(const struct report *report, fact_visitor *visit, struct buf *out)
{
    struct buf value = {0};
    visit(out, "time", report->time);
    text_escape(&value, report->plan_path, strlen(report->plan_path));
    visit_built(visit, out, "plan", &value);
    visit(out, "plan hash", report->plan_sha256);

    buf_append_text(&value, report->enter ? "outside, by:" : "inside the sandbox");
    for (char *const *word = report->enter; word && *word; word++) {
        buf_append_text(&value, " ");
        text_escape(&value, *word, strlen(*word));
    }
    visit_built(visit, out, "run from", &value);

    const char *name;
    json_t *fact;
    json_object_foreach (report->facts, name, fact) {
        buf_append_text(&value, json_is_string(fact) ? json_string_value(fact) : "");
        append_joined(&value, report->facts, name, ", ");
        buf_append_text(&value, buf_size(&value) > 0 ? "" : "none");
        visit_built(visit, out, name, &value);
    }
}

void report_markup(struct buf *out, const char *before, const char *text, const char *after)
{
    buf_append_text(out, before);
    for (const char *c = text; *c; c++) {
        if (strchr("<>&\"'", *c))
            buf_printf(out, "&#%d;", *c);
        else
            buf_append(out, c, 1);
    }
    buf_append_text(out, after);
}

report_format *report_format_of(const char *path)
{
    static const struct {
        const char *extension;
        report_format *form;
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
        json_decref(row->record);
        free(row);
    }
    json_decref(report->facts);
    *report = (struct report){0};
}
