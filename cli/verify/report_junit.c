/* CI shows a skipped test as harmless, so only a row that the plan does not ask for is one. */
#include <inttypes.h>

#include "cli/verify/report.h"

static void write_totals(struct buf *out, struct totals totals)
{
    buf_printf(out, " tests=\"%zu\" failures=\"%zu\" errors=\"%zu\"",
               totals.planned + totals.unplanned, totals.results[RESULT_FAIL],
               totals.results[RESULT_INCONCLUSIVE] + totals.results[RESULT_NOT_RUN]);
}

static void write_property(struct buf *out, const char *name, const char *value)
{
    report_markup(out, "      <property name=\"", name, "\"");
    report_markup(out, " value=\"", value, "\"/>\n");
}

static void write_details(struct buf *out, struct row *row)
{
    report_markup(out, "probe: ", buf_text(&row->probe), "");
    report_markup(out, "\nexpected: ", buf_text(&row->expected), "");
    report_markup(out, "\nactual: ", buf_text(&row->actual), "");
    buf_printf(out, "\nresult: %s\nplanned: %s\ndeclared open: %s\ntime: %s\nnonce: %s\n",
               result_names[row->result], row->unplanned ? "no" : "yes",
               row->declared_open ? "yes" : "no", row->time, row->nonce);
    if (row->policy[0])
        buf_printf(out, "policy: %s\n", row->policy);
    if (row->record)
        buf_printf(out, "record: %" PRIu64 "\n", field_number(row->record, "seq"));
}

static void write_outcome(struct buf *out, struct row *row)
{
    const char *element = row->result == RESULT_FAIL ? "failure" : "error";
    buf_printf(out, "      <%s type=\"%s\" message=\"%s", element, result_names[row->result],
               result_names[row->result]);
    report_markup(out, ": ", buf_text(&row->actual), "\">");
    write_details(out, row);
    buf_printf(out, "</%s>\n", element);
}

/* Readers merge tests of one name, which could hide a failure, so each has its number. */
static void write_case(struct buf *out, struct row *row, size_t number)
{
    buf_printf(out, "    <testcase classname=\"postern.%s\" name=\"%zu. %s",
               group_names[row->group].word, number, row->check);
    report_markup(out, buf_size(&row->probe) > 0 ? ": " : "", buf_text(&row->probe),
                  row->declared_open ? " (declared open)\">\n" : "\">\n");
    if (row->unplanned)
        report_markup(out, "      <skipped message=\"not planned: ", buf_text(&row->actual),
                      "\"/>\n");
    else if (row->result != RESULT_PASS)
        write_outcome(out, row);
    buf_append_text(out, "      <system-out>");
    write_details(out, row);
    buf_append_text(out, "</system-out>\n    </testcase>\n");
}

static void write_suite(struct buf *out, const struct report *report, enum group group)
{
    struct totals totals = report_count(report, group);
    if (totals.planned + totals.unplanned == 0)
        return;
    buf_printf(out, "  <testsuite name=\"postern.%s\"", group_names[group].word);
    write_totals(out, totals);
    buf_printf(out, " skipped=\"%zu\" timestamp=\"%.19s\">\n    <properties>\n", totals.unplanned,
               report->time);
    report_each_fact(report, write_property, out);
    buf_append_text(out, "    </properties>\n");
    size_t number = 0;
    list_each (node, &report->rows) {
        struct row *row = CONTAINER_OF(node, struct row, link);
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
