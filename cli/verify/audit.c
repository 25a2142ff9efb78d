/* The audit log as evidence: it tells of every probe, and is as it was written. */
#include <inttypes.h>
#include <string.h>

#include "cli/common/json.h"
#include "cli/log/chain.h"
#include "cli/log/reader.h"
#include "cli/verify/audit_match.h"
#include "cli/verify/instance.h"

enum {
    SHOWN_MAX = 5
};

static void number_rows(const struct trail *trail)
{
    for (size_t i = 0; i < trail->count; i++) {
        const struct finding *each = &trail->findings[i];
        each->row->record = field_number(each->record ? each->record : each->contradiction, "seq");
    }
}

static void judge_records(struct row *row, const struct trail *trail)
{
    size_t faults = 0;
    bool contradicted = false;
    for (size_t i = 0; i < trail->count; i++) {
        const struct finding *each = &trail->findings[i];
        if (each->record)
            continue;
        contradicted |= each->contradiction != NULL;
        if (++faults > SHOWN_MAX)
            continue;
        buf_printf(&row->actual, "%s (%s) ", each->row->check, buf_text(&each->row->probe));
        if (each->contradiction)
            buf_printf(&row->actual, "has the verdict %.8s in record %" PRIu64 "; ",
                       field_text(each->contradiction, "verdict"), each->row->record);
        else
            buf_append_text(&row->actual, "has no record; ");
    }
    row_settle(row, faults > 0 ? RESULT_FAIL : RESULT_PASS, "%zu of %zu probes are in the log",
               trail->count - faults, trail->count);
    if (trail->count == 0)
        row_settle(row, RESULT_INCONCLUSIVE, "; nothing was sent");
    else if (faults > 0 && trail->crowded && !contradicted)
        row_settle(row, RESULT_INCONCLUSIVE, "; a flood made it count denials without targets");
}

/* A file may begin in mid-chain, as it does after a rotation. */
static void judge_chain(struct row *row, const char *path, const char *head)
{
    struct chain chain = {.head = head, .partial = true};
    if (reader_read_files((struct text_list){&path, 1}, false, chain_add, &chain) < 0) {
        row_settle(row, RESULT_INCONCLUSIVE, "the log cannot be read");
    } else if (!chain_finish(&chain)) {
        row->result = RESULT_FAIL;
        chain_describe_fault(&row->actual, &chain);
    } else {
        row_settle(row, RESULT_PASS, "records %" PRIu64 " to %" PRIu64 " lead to the head %s",
                   chain.first_seq, chain.head_seq, head);
        if (chain.unlinked.line)
            row_settle(row, RESULT_INCONCLUSIVE, "; but no link crosses the torn line %" PRIu64,
                       chain.unlinked.line);
    }
}

static void check_chain(struct verifier *verifier)
{
    const struct instance *instance = &verifier->instance;
    struct row *row = row_begin(verifier, GROUP_AUDIT, "audit-chain", "intact up to the live head",
                                "check the log's chain");
    struct message status;
    instance_ask(instance, "status", NULL, &status);
    const json_t *log = json_object_get(status.body, "log");
    if (instance->log_trouble)
        row_settle(row, RESULT_INCONCLUSIVE, "%s", instance->log_trouble);
    else if (field_text(log, "error")[0])
        row_settle(row, RESULT_FAIL, "the log cannot be written: %s", field_text(log, "error"));
    else if (!field_text(log, "head")[0])
        row_settle(row, RESULT_INCONCLUSIVE, "postern does not tell its head");
    else
        judge_chain(row, instance->log_path, field_text(log, "head"));
    message_free(&status);
}

void verify_audit(struct verifier *verifier)
{
    struct trail trail = {0};
    const char *trouble =
        verifier->instance.connected ? trail_follow(&trail, verifier, NULL) : NULL;
    number_rows(&trail);
    if (instance_admits(verifier, GROUP_AUDIT, "audit-records", verifier->plan->audit, "`audit`")) {
        struct row *row = row_begin(verifier, GROUP_AUDIT, "audit-records",
                                    "each has one that agrees", "find each probe's record");
        if (trouble)
            row_settle(row, RESULT_INCONCLUSIVE, "%s", trouble);
        else
            judge_records(row, &trail);
        check_chain(verifier);
        verify_exposure(verifier);
    }
    trail_free(&trail);
}
