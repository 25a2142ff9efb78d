/* The report as a table for a terminal. */
#include <inttypes.h>

#include "cli/verify/report.h"

#define BOLD "1"
#define FAINT "2"

enum {
    LINE_WIDTH = 100,
    GAP = 2,
    LABEL_WIDTH = 12,
    CHECK_WIDTH = 16,
    REST_WIDTH = LINE_WIDTH - LABEL_WIDTH - GAP,
};

static const char *const result_colours[RESULT_COUNT] = {
    [RESULT_NOT_RUN] = "33",
    [RESULT_PASS] = "32",
    [RESULT_FAIL] = "1;31",
    [RESULT_INCONCLUSIVE] = "1;33",
};

struct cell {
    const char *text; /* printable ASCII */
    size_t width;
    const char *colour; /* may be NULL */
};

/* How much of the text fits this line: up to a space, or else to punctuation in a URL. */
static size_t fit(const char *text, size_t width)
{
    if (strnlen(text, width + 1) <= width)
        return strlen(text);
    const char *space = memrchr(text, ' ', width + 1);
    if (space && space > text && strcspn(space + 1, " ") <= width)
        return (size_t)(space - text);
    size_t size = width;
    while (size > width / 2 && !strchr("/.-_ ", text[size - 1]))
        size--;
    return size > width / 2 ? size : width;
}

static void draw_cells(struct buf *out, struct cell *cells, size_t count, bool coloured)
{
    for (bool more = true; more;) {
        size_t padding = 0;
        more = false;
        for (struct cell *cell = cells; cell < cells + count; cell++) {
            size_t size = fit(cell->text, cell->width);
            if (size > 0 && coloured && cell->colour)
                buf_printf(out, "%*s\033[%sm%.*s\033[0m", (int)padding, "", cell->colour, (int)size,
                           cell->text);
            else if (size > 0)
                buf_printf(out, "%*s%.*s", (int)padding, "", (int)size, cell->text);
            padding = (size > 0 ? 0 : padding) + cell->width - size + GAP;
            cell->text += size + strspn(cell->text + size, " ");
            more |= cell->text[0] != '\0';
        }
        buf_append_text(out, "\n");
    }
}

static void draw_line(struct buf *out, const char *text, const char *colour, bool coloured)
{
    draw_cells(out, &(struct cell){text, LINE_WIDTH, colour}, 1, coloured);
}

static void draw_fact(struct buf *out, const char *name, const char *value)
{
    struct cell cells[] = {{name, LABEL_WIDTH, NULL}, {value, REST_WIDTH, NULL}};
    draw_cells(out, cells, COUNT_OF(cells), false);
}

static void draw_columns(struct buf *out, const char *const texts[5], const char *first_colour,
                         const char *colour, bool coloured)
{
    struct cell cells[] = {
        {texts[0], LABEL_WIDTH, first_colour},
        {texts[1], CHECK_WIDTH, colour},
        {texts[2], 26, colour},
        {texts[3], 14, colour},
        {texts[4], 24, colour},
    };
    draw_cells(out, cells, COUNT_OF(cells), coloured);
}

static void draw_details(struct buf *out, struct row *row, bool coloured)
{
    struct buf text = {0};
    buf_printf(&text, "%.8s  nonce %s", strchr(row->time, 'T') + 1, row->nonce);
    if (row->policy[0])
        buf_printf(&text, "  policy %.12s", row->policy);
    if (row->record)
        buf_printf(&text, "  record %" PRIu64, field_number(row->record, "seq"));
    struct cell cells[] = {{"", LABEL_WIDTH, NULL}, {buf_text(&text), REST_WIDTH, FAINT}};
    draw_cells(out, cells, COUNT_OF(cells), coloured);
    buf_free(&text);
}

static void draw_row(struct buf *out, struct row *row, bool coloured)
{
    if (row->unplanned) {
        struct buf hint = {0};
        buf_printf(&hint, "not planned: %s", buf_text(&row->actual));
        struct cell cells[] = {{result_names[row->result], LABEL_WIDTH, FAINT},
                               {row->check, CHECK_WIDTH, FAINT},
                               {buf_text(&hint), REST_WIDTH - CHECK_WIDTH - GAP, FAINT}};
        draw_cells(out, cells, COUNT_OF(cells), coloured);
        buf_free(&hint);
        return;
    }
    const char *const texts[] = {row->declared_open ? "pass (open)" : result_names[row->result],
                                 row->check, buf_text(&row->probe), buf_text(&row->expected),
                                 buf_text(&row->actual)};
    draw_columns(out, texts, row->declared_open ? "36" : result_colours[row->result], NULL,
                 coloured);
    draw_details(out, row, coloured);
}

static void draw_group(struct buf *out, const struct report *report, enum group group,
                       bool coloured)
{
    size_t count = 0;
    list_each (node, &report->rows) {
        struct row *row = CONTAINER_OF(node, struct row, link);
        if (row->group != group)
            continue;
        if (count++ == 0) {
            buf_append_text(out, "\n");
            draw_line(out, group_names[group].title, BOLD, coloured);
        }
        draw_row(out, row, coloured);
    }
}

void report_table(struct buf *out, const struct report *report, bool coloured)
{
    static const char *const heads[] = {"RESULT", "CHECK", "PROBE", "EXPECTED", "ACTUAL"};
    report_each_fact(report, draw_fact, out);
    buf_append_text(out, "\n");
    draw_columns(out, heads, BOLD, BOLD, coloured);
    for (enum group group = 0; group < GROUP_COUNT; group++)
        draw_group(out, report, group, coloured);

    bool passes = report_passes(report);
    struct buf verdict = {0};
    buf_append_text(&verdict, passes ? "PASS: " : "FAIL: ");
    report_summarise(&verdict, report);
    buf_append_text(out, "\n");
    draw_line(out, buf_text(&verdict), passes ? "1;32" : "1;31", coloured);
    buf_free(&verdict);
}
