/*
 * What the forms of a report share. Whatever the sandbox chose goes through text_escape() in every
 * form, so that all four are plain ASCII and spell it alike.
 */
#pragma once

#include "cli/verify/plan.h"
#include "cli/verify/report.h"

enum {
    REPORT_TIME_SIZE = 32
};

struct group_name {
    const char *word, *title;
};

extern const struct group_name group_names[GROUP_COUNT];
extern const char *const result_names[RESULT_COUNT];

struct totals {
    size_t planned, unplanned;
    size_t results[RESULT_COUNT]; /* of the planned rows */
};

/* GROUP_COUNT stands for every group. */
struct totals report_count(const struct report *report, enum group group);

/* Appends the totals and what the plan declares open, as one line without its end. */
void report_summarise(struct buf *out, const struct report *report);

/* RFC 3339, in UTC. */
const char *report_time(char text[REPORT_TIME_SIZE], uint64_t time_ms);

/* Tells when, by what plan and from where the report was made, and its facts, in printable ASCII.
 */
typedef void report_listener(struct buf *out, const char *name, const char *value);
void report_each_fact(const struct report *report, report_listener *listener, struct buf *out);

/* These append text for an element or a quoted attribute, of XML or HTML. */
void report_markup(struct buf *out, const char *printable);
void report_markup_bytes(struct buf *out, const struct buf *bytes);
