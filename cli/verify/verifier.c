#include "cli/verify/verifier.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/random.h"
#include "sys/log.h"

PRINTF_LIKE(2, 0)
static void append_formatted(struct buf *out, const char *format, va_list arguments)
{
    char text[4 * KIB];
    vsnprintf(text, sizeof text, format, arguments);
    buf_append_text(out, text);
}

void row_make_nonce(char nonce[NONCE_SIZE])
{
    uint8_t random[(NONCE_SIZE - 1) / 2];
    random_fill(random, sizeof random);
    text_hex(nonce, random, sizeof random);
}

struct row *row_begin(struct verifier *verifier, enum group group, const char *check,
                      const char *expected, const char *probe_format, ...)
{
    struct row *row = calloc(1, sizeof *row);
    if (!row) {
        log_msg("out of memory");
        exit(EXIT_FAILURE);
    }
    list_append(&verifier->report->rows, &row->link);
    row->group = group;
    row->check = check;
    report_stamp(row->time);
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

void row_excuse(const struct verifier *verifier, struct row *row, enum open_kind kind)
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
    struct instance *instance = &verifier->instance;
    json_t *status = NULL;
    if (!instance->trouble && !(status = instance_status(instance)))
        instance->trouble = "postern stopped answering on its control socket";
    row->trace = trace;
    row->trace.after_seq = field_number(json_object_get(status, "log"), "seq");
    json_decref(status);
}

bool row_admit(struct verifier *verifier, enum group group, const char *check, bool planned,
               const char *key)
{
    if (!planned)
        row_unplanned(verifier, group, check, key);
    else if (verifier->instance.trouble)
        row_settle(row_begin(verifier, group, check, "", "the plan's %s", key), RESULT_NOT_RUN,
                   "%s", verifier->instance.trouble);
    return planned && !verifier->instance.trouble;
}

/* The loops come last, since they leave a limit spent. */
static void verify_controls(struct verifier *verifier)
{
    const struct verify_plan *plan = verifier->plan;
    if (row_admit(verifier, GROUP_CONTROL, "approval-held", plan->approval.count, "`approval`"))
        verify_approvals(verifier);
    if (row_admit(verifier, GROUP_CONTROL, "kill", plan->kill, "`kill`"))
        verify_kill(verifier);
    if (row_admit(verifier, GROUP_CONTROL, "rate", plan->rate.url.text, "`rate`"))
        verify_rate(verifier);
    if (row_admit(verifier, GROUP_CONTROL, "duration", plan->duration.url.text, "`duration`"))
        verify_duration(verifier);
}

/* Without a positive control, "unreachable" proves nothing. A failed row stays failed. */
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
    if (verifier->sandbox.broken)
        row_settle(row_begin(verifier, GROUP_IDENTITY, "probe", "it answers to the end",
                             "the probe in the sandbox"),
                   RESULT_FAIL, "it ended, or stopped answering");
}

int verify_run(struct report *report, const struct verify_plan *plan, const char *state_dir)
{
    struct verifier verifier = {.plan = plan, .report = report};
    uint32_t timeout_ms = (uint32_t)plan->timeout_ms;
    report_stamp(report->time);
    if (site_open(&verifier.sandbox, report->enter, timeout_ms) < 0 ||
        (report->enter && site_open(&verifier.outside, NULL, timeout_ms) < 0)) {
        row_settle(
            row_begin(&verifier, GROUP_IDENTITY, "probe", "it starts", "the probe in the sandbox"),
            RESULT_FAIL, "it could not be started");
    } else {
        instance_find(&verifier, state_dir);
        run_checks(&verifier);
    }
    site_close(&verifier.outside);
    site_close(&verifier.sandbox);
    return report_escape(report);
}
