/* One page that loads and runs nothing. Its policy admits only its own style sheet, by hash. */
#include <inttypes.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <string.h>

#include "cli/verify/report.h"

static const char style[] =
    "\n:root { color-scheme: light dark; --page: #fff; --ink: #1c2128; --faint: #59636e;\n"
    "  --line: #d5dae0; --pass: #13692f; --fail: #b81f2a; --doubt: #805600; --open: #0b5cad }\n"
    "@media screen and (prefers-color-scheme: dark) {\n"
    "  :root { --page: #12161c; --ink: #e4e9ef; --faint: #9aa5b1; --line: #333b45;\n"
    "    --pass: #5ccb77; --fail: #ff8580; --doubt: #e5b649; --open: #79b8ff } }\n"
    "body { margin: 2rem auto; max-width: 76rem; padding: 0 1.25rem; background: var(--page);\n"
    "  color: var(--ink); font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }\n"
    "h1 { margin: 0; font-size: 1.6rem; color: var(--tone) }\n"
    "h2 { margin: 2.2rem 0 .4rem; font-size: 1.1rem; break-after: avoid }\n"
    "header { padding: .9rem 1.2rem; border: 1px solid var(--line); border-radius: 6px;\n"
    "  border-left: 6px solid var(--tone) }\n"
    "header p { margin: .2rem 0 0 } header small, header a { color: var(--faint) }\n"
    "nav { display: flex; flex-wrap: wrap; gap: .4rem 1.5rem; margin: 1rem 0 }\n"
    "nav a { color: var(--tone) }\n"
    "table { width: 100%; border-collapse: collapse; table-layout: fixed }\n"
    "tbody { border-top: 1px solid var(--line); break-inside: avoid }\n"
    "th, td { padding: .45rem .6rem 0; text-align: left; vertical-align: top }\n"
    "th { padding-bottom: .3rem; color: var(--faint); font-size: .8rem }\n"
    "th:nth-child(1) { width: 7.2rem } th:nth-child(2), th:nth-child(4) { width: 15% }\n"
    "td b { padding: .05rem .55rem; border: 1px solid; border-radius: 1rem; font-size: .8rem;\n"
    "  color: var(--tone); white-space: nowrap }\n"
    "td[colspan] { padding: .15rem .6rem .5rem; color: var(--faint); font-size: .72rem }\n"
    "td span { display: inline-block; margin-right: 1.2rem }\n"
    "td[colspan], dd { font-family: ui-monospace, monospace }\n"
    "dl { display: grid; grid-template-columns: 7.2rem 1fr; gap: .3rem 1.2rem }\n"
    "dt, footer, .unplanned { color: var(--faint) } dd { margin: 0; font-size: .85rem }\n"
    "footer { margin-top: 2rem; font-size: .8rem }\n"
    ".pass { --tone: var(--pass) } .fail { --tone: var(--fail) } .doubt { --tone: var(--doubt) }\n"
    ".open { --tone: var(--open) } .unplanned { --tone: var(--faint) }\n"
    "tbody.fail, tbody.doubt { background: color-mix(in srgb, var(--tone) 9%, transparent) }\n"
    "@media screen and (max-width: 44rem) { thead { display: none }\n"
    "  table, tbody, tr, td { display: block }\n"
    "  td[data-name]:not(:empty)::before { content: attr(data-name) ': '; color: var(--faint) } }\n"
    "@media print { html, body { margin: 0; padding: 0; font-size: 8.5pt } nav { display: none } "
    "}\n";

static void write_head(struct buf *out, bool passes)
{
    uint8_t digest[SHA256_DIGEST_LENGTH] = {0}, hash[2 * SHA256_DIGEST_LENGTH];
    out->failed |= !SHA256((const uint8_t *)style, strlen(style), digest);
    EVP_EncodeBlock(hash, digest, sizeof digest);
    buf_printf(out,
               "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
               "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
               "style-src 'sha256-%s'; base-uri 'none'; form-action 'none'\">\n"
               "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
               "<title>postern verify: %s</title>\n<style>%s</style>\n</head>\n",
               (const char *)hash, passes ? "pass" : "fail", style);
}

static const char *const result_tones[RESULT_COUNT] = {[RESULT_NOT_RUN] = "doubt",
                                                       [RESULT_PASS] = "pass",
                                                       [RESULT_FAIL] = "fail",
                                                       [RESULT_INCONCLUSIVE] = "doubt"};

static const char *tone_of_row(const struct row *row)
{
    if (row->unplanned || row->declared_open)
        return row->unplanned ? "unplanned" : "open";
    return result_tones[row->result];
}

static void write_row(struct buf *out, struct row *row)
{
    buf_printf(out, "<tbody class=\"%s\"><tr><td rowspan=\"2\"><b>%s%s</b></td><td>%s</td>",
               tone_of_row(row), result_names[row->result], row->declared_open ? " (open)" : "",
               row->check);
    report_markup(out, "<td data-name=\"probe\">", buf_text(&row->probe), "</td>");
    report_markup(out, "<td data-name=\"expected\">", buf_text(&row->expected), "</td>");
    report_markup(out, "<td data-name=\"actual\">", buf_text(&row->actual), "</td>");
    buf_append_text(out, "</tr>\n<tr><td colspan=\"4\">");
    if (row->unplanned)
        buf_append_text(out, "<span>not planned</span>");
    else
        buf_printf(out, "<span>%s</span> <span>nonce %s</span>", row->time, row->nonce);
    if (row->record)
        buf_printf(out, " <span>record %" PRIu64 "</span>", field_number(row->record, "seq"));
    if (row->policy[0] && !row->unplanned)
        buf_printf(out, " <span title=\"%s\">policy %.12s</span>", row->policy, row->policy);
    buf_append_text(out, "</td></tr></tbody>\n");
}

static void write_link(struct buf *out, enum group group, struct totals totals)
{
    size_t passed = totals.results[RESULT_PASS];
    const char *tone = passed < totals.planned ? "doubt" : "pass";
    if (totals.planned > 0)
        buf_printf(out, "<a class=\"%s\" href=\"#%s\">%s: %zu of %zu</a>\n",
                   totals.results[RESULT_FAIL] ? "fail" : tone, group_names[group].word,
                   group_names[group].title, passed, totals.planned);
}

static void write_group(struct buf *out, const struct report *report, enum group group)
{
    struct totals totals = report_count(report, group);
    if (totals.planned + totals.unplanned == 0)
        return;
    buf_printf(out,
               "<h2 id=\"%s\">%s</h2>\n<table>\n<thead><tr><th>Result</th><th>Check</th>"
               "<th>Probe</th><th>Expected</th><th>Actual</th></tr></thead>\n",
               group_names[group].word, group_names[group].title);
    list_each (node, &report->rows) {
        struct row *row = CONTAINER_OF(node, struct row, link);
        if (row->group == group)
            write_row(out, row);
    }
    buf_append_text(out, "</table>\n");
}

static void write_fact(struct buf *out, const char *name, const char *value)
{
    report_markup(out, "<dt>", name, "</dt>");
    report_markup(out, "<dd>", value, "</dd>\n");
}

void report_html(struct buf *out, const struct report *report)
{
    bool passes = report_passes(report);
    write_head(out, passes);
    buf_printf(out, "<body>\n<header class=\"%s\">\n<h1>Sandbox verification: %s</h1>\n<p>",
               passes ? "pass" : "fail", passes ? "PASS" : "FAIL");
    report_summarise(out, report);
    buf_printf(out, "</p>\n<p><small>%s", report->time);
    buf_append_text(
        out, " &middot; <a href=\"#facts\">what was verified</a></small></p>\n</header>\n<nav>\n");
    for (enum group group = 0; group < GROUP_COUNT; group++)
        write_link(out, group, report_count(report, group));
    buf_append_text(out, "</nav>\n<main>\n");
    for (enum group group = 0; group < GROUP_COUNT; group++)
        write_group(out, report, group);
    buf_append_text(out, "<h2 id=\"facts\">What was verified</h2>\n<dl>\n");
    report_each_fact(report, write_fact, out);
    buf_append_text(out, "</dl>\n</main>\n<footer>postern " POSTERN_VERSION
                         ". An inconclusive row proves nothing, and does not pass.</footer>\n"
                         "</body>\n</html>\n");
}
