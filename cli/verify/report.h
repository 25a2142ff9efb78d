/* The rows of one verification, and the forms in which they are shown. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/list.h"
#include "base/text.h"
#include "wire/addr.h"
#include "wire/name.h"

enum {
    NONCE_SIZE = 33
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

/* The bufs may hold any bytes that the sandbox chose. */
struct row {
    struct list link;
    enum group group;
    const char *check; /* a constant that programs may rely on, such as "public-name" */
    struct buf probe, expected, actual;
    enum result result;
    bool unplanned;     /* the plan does not ask for it, so it does not count */
    bool declared_open; /* it passes because the plan says that this is open on purpose */
    bool negative;      /* its pass means nothing unless the approved path works */
    uint64_t time_ms;   /* since the epoch */
    char nonce[NONCE_SIZE];
    char policy[SHA256_HEX_SIZE]; /* empty if unknown */
    uint64_t record;              /* the audit record's `seq`; zero if unknown */
    struct trace trace;
};

struct report {
    struct list rows; /* in the order they ran; they are shown by group */
    const char *plan_path, *plan_sha256;
    unsigned open;      /* as in the plan */
    char *const *enter; /* ends with NULL; NULL if `verify` ran inside */
    uint64_t time_ms;
    json_t *facts; /* an object of strings and arrays of strings, already printable ASCII */
};

/* Whether every planned row passes. */
bool report_passes(const struct report *report);

/* Each form appends the whole report, in ASCII. */
typedef void report_form(struct buf *out, const struct report *report);
report_form report_json, report_junit, report_html;
void report_table(struct buf *out, const struct report *report, bool coloured);

/* By the extension: .json, .xml or .html. NULL for any other. */
report_form *report_form_of(const char *path);

void report_free(struct report *report);
