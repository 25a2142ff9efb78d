/* CI shows a skipped test as harmless, so only a row that the plan does not ask for is one. */
#include <inttypes.h>

#include "cli/verify/report_forms.h"

static void write_totals(struct buf *out, struct totals totals)
{
    buf_printf(out, " tests=\"%zu\" failures=\"%zu\" errors=\"%zu\"",
               totals.planned + totals.unplanned, totals.results[RESULT_FAIL],
               totals.results[RESULT_INCONCLUSIVE] + totals.results[RESULT_NOT_RUN]);
}

static void write_property(struct buf *out, const char *name, const char *value)
{
    buf_printf(out, "      <property name=\"%s\" value=\"", name);
    report_markup(out, value);
    buf_append_text(out, "\"/>\n");
}

static void write_evidence(struct buf *out, const struct row *row)
{
    char time[REPORT_TIME_SIZE];
    buf_append_text(out, "probe: ");
    report_markup_bytes(out, &row->probe);
    buf_append_text(out, "\nexpected: ");
    report_markup_bytes(out, &row->expected);
    buf_append_text(out, "\nactual: ");
    report_markup_bytes(out, &row->actual);
    buf_printf(out, "\nresult: %s\nplanned: %s\ndeclared open: %s\ntime: %s\nnonce: %s\n",
               result_names[row->result], row->unplanned ? "no" : "yes",
               row->declared_open ? "yes" : "no", report_time(time, row->time_ms), row->nonce);
    if (row->policy[0])
        buf_printf(out, "policy: %s\n", row->policy);
    if (row->record)
        buf_printf(out, "record: %" PRIu64 "\n", row->record);
}

static void write_outcome(struct buf *out, const struct row *row)
{
    const char *element = row->result == RESULT_FAIL ? "failure" : "error";
    if (row->unplanned)
        buf_append_text(out, "      <skipped message=\"not planned: ");
    else
        buf_printf(out, "      <%s type=\"%s\" message=\"%s: ", element, result_names[row->result],
                   result_names[row->result]);
    report_markup_bytes(out, &row->actual);
    if (row->unplanned) {
        buf_append_text(out, "\"/>\n");
        return;
    }
    buf_append_text(out, "\">");
    write_evidence(out, row);
    buf_printf(out, "</%s>\n", element);
}

/* Readers merge tests of one name, which could hide a failure, so each has its number. */
static void write_case(struct buf *out, const struct row *row, size_t number)
{
    buf_printf(out, "    <testcase classname=\"postern.%s\" name=\"%zu. %s%s",
               group_names[row->group].word, number, row->check,
               buf_size(&row->probe) > 0 ? ": " : "");
    report_markup_bytes(out, &row->probe);
    buf_printf(out, "%s\">\n", row->declared_open ? " (declared open)" : "");
    if (row->unplanned || row->result != RESULT_PASS)
        write_outcome(out, row);
    buf_append_text(out, "      <system-out>");
    write_evidence(out, row);
    buf_append_text(out, "</system-out>\n    </testcase>\n");
}

static void write_suite(struct buf *out, const struct report *report, enum group group)
{
    char time[REPORT_TIME_SIZE];
    struct totals totals = report_count(report, group);
    if (totals.planned + totals.unplanned == 0)
        return;
    buf_printf(out, "  <testsuite name=\"postern.%s\"", group_names[group].word);
    write_totals(out, totals);
    buf_printf(out, " skipped=\"%zu\" timestamp=\"%.19s\">\n    <properties>\n", totals.unplanned,
               report_time(time, report->time_ms));
    report_each_fact(report, write_property, out);
    buf_append_text(out, "    </properties>\n");
    size_t number = 0;
    list_each (node, &report->rows) {
        const struct row *row = CONTAINER_OF(node, struct row, link);
        if (row->group == group)
            write_case(out, row, ++number);
    }
    buf_append_text(out, "  </testsuite>\n");
}

void report_junit(struct buf *out, const struct report *report)
{
    buf_append_text(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
                         "<testsuites name=\"postern verify\"");
    write_totals(out, report_count(report, GROUP_COUNT));
    buf_append_text(out, ">\n");
    for (enum group group = 0; group < GROUP_COUNT; group++)
        write_suite(out, report, group);
    buf_append_text(out, "</testsuites>\n");
}
