#include "cli/verify/verifier.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "sys/log.h"
#include "worker/quota/ledger.h"

static void append_formatted(struct buf *out, const char *format, va_list arguments)
    PRINTF_LIKE(2, 0);

static void append_formatted(struct buf *out, const char *format, va_list arguments)
{
    char text[4 * KIB];
    vsnprintf(text, sizeof text, format, arguments);
    buf_append_text(out, text);
}

void row_make_nonce(char nonce[NONCE_SIZE])
{
    uint8_t random[(NONCE_SIZE - 1) / 2];
    arc4random_buf(random, sizeof random);
    text_hex(nonce, random, sizeof random);
}

struct row *row_begin(struct verifier *verifier, enum group group, const char *check,
                      const char *expected, const char *probe_format, ...)
{
    struct row *row = calloc(1, sizeof *row);
    if (!row) {
        verifier->exhausted = true;
        return &verifier->spare;
    }
    list_append(&verifier->report->rows, &row->link);
    row->group = group;
    row->check = check;
    row->time_ms = ledger_now_ms();
    memcpy(row->policy, verifier->instance.policy, sizeof row->policy);
    row_make_nonce(row->nonce);

    buf_append_text(&row->expected, expected);
    va_list arguments;
    va_start(arguments, probe_format);
    append_formatted(&row->probe, probe_format, arguments);
    va_end(arguments);
    return row;
}

void row_settle(struct row *row, enum result result, const char *format, ...)
{
    row->result = result;
    va_list arguments;
    va_start(arguments, format);
    append_formatted(&row->actual, format, arguments);
    va_end(arguments);
}

void row_unplanned(struct verifier *verifier, enum group group, const char *check, const char *hint)
{
    struct row *row = row_begin(verifier, group, check, "", "%s", "");
    row->unplanned = true;
    row_settle(row, RESULT_NOT_RUN, "it needs %s in the plan", hint);
}

void row_excuse(const struct verifier *verifier, struct row *row, enum opening_kind kind)
{
    if (!(verifier->plan->open & kind))
        return;
    row->declared_open = true;
    row->negative = false;
    row->result = RESULT_PASS;
    buf_clear(&row->expected);
    buf_append_text(&row->expected, "open on purpose, says the plan");
}

void row_trace(struct verifier *verifier, struct row *row, struct trace trace)
{
    row->trace = trace;
    row->trace.after_seq = instance_log_seq(verifier);
}

/* What did get through has failed all the same. */
static void doubt_negatives(struct report *report, const char *cause)
{
    list_each (node, &report->rows) {
        struct row *row = CONTAINER_OF(node, struct row, link);
        if (row->negative && row->result == RESULT_PASS)
            row_settle(row, RESULT_INCONCLUSIVE, "; but %s", cause);
    }
}

static void run_checks(struct verifier *verifier)
{
    verify_identity(verifier);
    bool works = verify_approved(verifier);
    verify_public(verifier);
    verify_private(verifier);
    verify_neighbours(verifier);
    if (!works || !verify_still_approved(verifier))
        doubt_negatives(verifier->report, verifier->plan->approved.count
                                              ? "the approved path does not work either"
                                              : "the plan has no approved path to compare with");
    verify_credential(verifier);
    verify_controls(verifier);
    verify_audit(verifier);
    if (verifier->sandbox.remote.broken)
        row_settle(row_begin(verifier, GROUP_IDENTITY, "probe", "it answers to the end",
                             "the probe in the sandbox"),
                   RESULT_FAIL, "it ended, or stopped answering");
}

int verify_run(struct report *report, const struct verify_plan *plan, const char *state_dir)
{
    struct verifier verifier = {.plan = plan, .report = report};
    report->time_ms = ledger_now_ms();
    int error = vantage_open(&verifier.sandbox, report->enter, plan->timeout_ms);
    if (error == 0 && report->enter)
        error = vantage_open(&verifier.outside, NULL, plan->timeout_ms);
    if (error == 0) {
        instance_find(&verifier, state_dir);
        run_checks(&verifier);
    } else {
        row_settle(
            row_begin(&verifier, GROUP_IDENTITY, "probe", "it starts", "the probe in the sandbox"),
            RESULT_FAIL, "it could not be started");
    }
    if (verifier.exhausted) {
        log_msg("out of memory");
        error = -ENOMEM;
    }
    buf_free(&verifier.spare.probe);
    buf_free(&verifier.spare.expected);
    buf_free(&verifier.spare.actual);
    vantage_close(&verifier.outside);
    vantage_close(&verifier.sandbox);
    return error;
}
