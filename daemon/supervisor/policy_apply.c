/*
 * The kernel decides only a daemon's UDP, and the worker all else. Each changes in one step, so
 * whatever passes meanwhile is allowed by the old policy or by the new.
 */
#include "supervisor/policy_apply.h"

#include <string.h>

#include "policy/localhost.h"
#include "policy/report.h"
#include "supervisor/worker_sync.h"
#include "sys/log.h"

int policy_apply_begin(struct supervisor *supervisor, struct sandbox_entry *only, struct buf *cause)
{
    grants_apply(supervisor, only);
    int error = sandbox_table_apply(supervisor, only, cause);
    if (error && !buf_size(cause))
        buf_append_text(cause, strerror(-error));
    return error;
}

int policy_apply_begin_or_halt(struct supervisor *supervisor, struct sandbox_entry *only)
{
    struct buf cause = {0};
    int error = policy_apply_begin(supervisor, only, &cause);
    if (error) {
        log_msg("stopping, since the policy cannot be put in force: %s", buf_text(&cause));
        supervisor_halt(supervisor);
    }
    buf_free(&cause);
    return error;
}

void policy_apply_finish(struct supervisor *supervisor, const struct sandbox_entry *only)
{
    sandbox_each (sandbox, supervisor)
        if (!only || sandbox == only)
            worker_sync_policy(sandbox);
}

static void warn(void *warnings, const char *text)
{
    log_msg("warning: %s", text);
    json_array_append_new(warnings, json_string(text));
}

void policy_announce(struct supervisor *supervisor, const struct sandbox_entry *sandbox,
                     const struct policy *policy, json_t *warnings)
{
    if (!policy)
        return;
    policy_list_doubts(policy, warn, warnings);
    struct buf text = {0};
    /* --match-user and --match-cgroup filter loopback like any address. */
    bool skips_loopback = supervisor->config.all || supervisor->config.interfaces.count > 0 ||
                          supervisor->config.pods;
    const char *source = skips_loopback ? rule_source(policy_find_loopback_rule(policy)) : NULL;
    if (source) {
        text_escape(&text, source, strlen(source));
        buf_append_text(&text, " names loopback, which --all does not filter and which no "
                               "guest can reach: the rule has no effect there");
        warn(warnings, buf_text(&text));
        buf_clear(&text);
    }
    buf_printf(&text, "the policy%s%s is wide: ", sandbox ? " of " : "",
               sandbox ? sandbox->name : "");
    if (policy_is_wide(policy, &text)) {
        warn(warnings, buf_text(&text));
        supervisor_record(supervisor, AUDIT_POLICY, sandbox,
                          json_pack("{ss ss}", "action", "wide", "detail", buf_text(&text)));
    }
    buf_free(&text);
}

void policy_announce_files(struct supervisor *supervisor, json_t *warnings)
{
    const char *name;
    json_t *fault;
    json_object_foreach (supervisor->policy_faults, name, fault) {
        log_msg("warning: not loaded: %s", json_string_value(fault));
        supervisor_record(supervisor, AUDIT_POLICY, NULL,
                          json_pack("{ss sO}", "action", "reload-failed", "detail", fault));
    }
    policy_announce(supervisor, NULL, supervisor->policy, warnings);
    sandbox_each (sandbox, supervisor)
        policy_announce(supervisor, sandbox, sandbox->policy, warnings);
}
