#include "worker/sandbox/sandbox.h"

#include "worker/sandbox/denials.h"

struct audit_record sandbox_record(const struct sandbox *sandbox, enum audit_event event,
                                   struct verdict verdict)
{
    return (struct audit_record){
        .event = event,
        .policy = policy_hash(sandbox->policy),
        .sandbox = sandbox->name,
        .verdict = verdict.allow ? AUDIT_ALLOW : AUDIT_DENY,
        .reason = verdict.reason,
        .rule = rule_source(verdict.rule),
    };
}

void sandbox_log_denial(struct sandbox *sandbox, const struct audit_record *record)
{
    audit_fold(record);
    if (sandbox->denials)
        denials_note(sandbox->denials, sandbox->policy, record);
}
