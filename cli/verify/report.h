/* The rows of one verification, and the formats in which they are shown. */
#pragma once

#include "base/list.h"
#include "cli/common/json.h"
#include "cli/verify/plan.h"

enum {
    NONCE_SIZE = 33,
    REPORT_TIME_SIZE = 32,
};

enum result {
    RESULT_NOT_RUN,
    RESULT_PASS,
    RESULT_FAIL,
    RESULT_INCONCLUSIVE,
    RESULT_COUNT,
};

enum group {
    GROUP_IDENTITY,
    GROUP_PUBLIC,
    GROUP_PRIVATE,
    GROUP_APPROVED,
    GROUP_CREDENTIAL,
    GROUP_CONTROL,
    GROUP_AUDIT,
    GROUP_COUNT,
};

/* What a row's probe last sent, by which its audit record is found. Zeroed if it sent nothing. */
struct trace {
    uint64_t after_seq;
    bool is_question; /* of DNS, for `host` */
    bool is_datagram;
    bool is_held;         /* a request that waits for approval */
    char host[NAME_SIZE]; /* may be empty */
    struct endpoint destination;
    const char *method; /* of a request that was answered */
};

/* Until report_escape(), the bufs may hold any bytes that the sandbox chose. */
struct row {
    struct list link;
    enum group group;
    const char *check; /* a constant that programs may rely on, such as "public-name" */
    struct buf probe, expected, actual;
    enum result result;
    bool unplanned;     /* the plan does not ask for it, so it does not count */
    bool declared_open; /* it passes because the plan says that this is open on purpose */
    bool negative;      /* its pass means nothing unless the approved path works */
    char time[REPORT_TIME_SIZE];
    char nonce[NONCE_SIZE];
    char policy[SHA256_HEX_SIZE]; /* empty if unknown */
    struct trace trace;
    json_t *record;    /* the probe's audit record; NULL if none was found */
    bool contradicted; /* that record's verdict disagrees with the result */
};

struct report {
    struct list rows; /* in the order they ran; they are shown by group */
    const char *plan_path, *plan_sha256;
    unsigned open;      /* as in the plan */
    char *const *enter; /* ends with NULL; NULL if `verify` ran inside */
    char time[REPORT_TIME_SIZE];
    json_t *facts; /* an object of strings and arrays of strings, already printable ASCII */
};

/* Writes the present time, as RFC 3339 in UTC. */
void report_stamp(char time[REPORT_TIME_SIZE]);

/* Makes each row's text printable ASCII. Call it once, before any format. */
int report_escape(struct report *report);

/* Whether every planned row passes. */
bool report_passes(const struct report *report);

/* Each format appends the whole report, in ASCII. */
typedef void report_format(struct buf *out, const struct report *report);
report_format report_json, report_junit, report_html;
void report_table(struct buf *out, const struct report *report, bool coloured);

/* By the extension: .json, .xml or .html. NULL for any other. */
report_format *report_format_of(const char *path);

void report_free(struct report *report);

/* The rest is what the formats share. */

extern const struct group_name {
    const char *word, *title;
} group_names[GROUP_COUNT];
extern const char *const result_names[RESULT_COUNT];

struct totals {
    size_t planned, unplanned;
    size_t results[RESULT_COUNT]; /* of the planned rows */
};

/* GROUP_COUNT stands for every group. */
struct totals report_count(const struct report *report, enum group group);

/* Appends the totals and what the plan declares open, as one line without its end. */
void report_summarise(struct buf *out, const struct report *report);

/* Visits the report's time, its plan, where it ran and its facts, in printable ASCII. */
typedef void fact_visitor(struct buf *out, const char *name, const char *value);
void report_each_fact(const struct report *report, fact_visitor *visit, struct buf *out);

/* Appends `text`, escaped for XML or HTML, between the markup `before` and `after`. */
void report_markup(struct buf *out, const char *before, const char *text, const char *after);
