/*
 * Puts a sandbox's effective policy in force: its files, with its grants, and closed if it is
 * killed. The kernel decides only a daemon's UDP and the worker all else, and each changes in one
 * step, so that whatever passes meanwhile is allowed by the old policy or by the new.
 */
#include "supervisor/policy_apply.h"

#include <errno.h>
#include <string.h>

#include "ipc/policy_source.h"
#include "policy/localhost.h"
#include "policy/report.h"
#include "supervisor/kill_switch.h"
#include "supervisor/worker_sync.h"
#include "sys/log.h"

/* A thousand guests with one policy need it parsed once. `last` may be NULL. */
static int parse(struct loaded_policy *made, const struct loaded_policy *last, struct buf *cause)
{
    if (made->source.failed)
        return -ENOMEM;
    if (!last || !last->parsed || !policies_same(made, last))
        return policy_source_parse(&made->parsed, &made->source, cause);
    made->parsed = policy_ref(last->parsed);
    return 0;
}

static int compose(struct supervisor *supervisor, struct sandbox_entry *sandbox, bool with_grants,
                   const struct loaded_policy *last, struct buf *cause)
{
    const struct buf *files = &sandbox_files(sandbox)->source;
    struct loaded_policy made = {0};
    sandbox->grants_applied = with_grants ? grants_write(supervisor, sandbox, &made.source) : 0;
    if (kill_switch_covers(sandbox))
        policy_source_close(&made.source);
    int error = 0;
    if (buf_size(&made.source) || made.source.failed) {
        buf_append(&made.source, buf_data(files), buf_size(files));
        error = parse(&made, last, cause);
    }
    policies_free(error ? &made : &sandbox->effective);
    if (!error)
        sandbox->effective = made;
    return error;
}

/* Grants that do not go with the files give way: they must never stop a reload or a kill. */
static int derive(struct supervisor *supervisor, struct sandbox_entry *sandbox,
                  const struct loaded_policy *last, struct buf *cause)
{
    struct buf unused = {0};
    int error = compose(supervisor, sandbox, true, last, &unused);
    buf_free(&unused);
    return error ? compose(supervisor, sandbox, false, last, cause) : 0;
}

int policy_apply_derive(struct supervisor *supervisor, const struct sandbox_entry *only,
                        struct buf *cause)
{
    const struct loaded_policy *last = NULL;
    int error = 0;
    list_each (node, &supervisor->sandboxes) {
        struct sandbox_entry *sandbox = CONTAINER_OF(node, struct sandbox_entry, link);
        if (error || (only && sandbox != only))
            continue;
        error = derive(supervisor, sandbox, last, cause);
        last = &sandbox->effective;
    }
    return error;
}

int policy_apply_begin(struct supervisor *supervisor, struct sandbox_entry *only, struct buf *cause)
{
    int error = policy_apply_derive(supervisor, only, cause);
    if (!error)
        error = sandbox_table_apply(supervisor, only, cause);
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

static void warn_of_loopback(const struct policy *policy, json_t *warnings)
{
    const char *source = rule_source(policy_find_loopback_rule(policy));
    if (!source)
        return;
    struct buf text = {0};
    text_escape(&text, source, strlen(source));
    buf_append_text(&text, " names loopback, which --all does not filter and which no "
                           "guest can reach: the rule has no effect there");
    log_msg("warning: %s", buf_text(&text));
    json_array_append_new(warnings, json_string(buf_text(&text)));
    buf_free(&text);
}

void policy_announce(struct supervisor *supervisor, const struct sandbox_entry *sandbox,
                     const struct policy *policy, json_t *warnings)
{
    /* --match-user and --match-cgroup filter loopback like any address. */
    if (policy && (supervisor->config.all || supervisor->config.interfaces.count > 0))
        warn_of_loopback(policy, warnings);
    struct buf text = {0};
    buf_printf(&text, "the policy%s%s is wide: ", sandbox ? " of " : "",
               sandbox ? sandbox->name : "");
    if (policy && policy_is_wide(policy, &text)) {
        log_msg("warning: %s", buf_text(&text));
        json_array_append_new(warnings, json_string(buf_text(&text)));
        supervisor_record(supervisor, AUDIT_POLICY, sandbox,
                          json_pack("{ss ss}", "action", "wide", "detail", buf_text(&text)));
    }
    buf_free(&text);
}

void policy_announce_files(struct supervisor *supervisor, json_t *warnings)
{
    policy_announce(supervisor, NULL, supervisor->policy.parsed, warnings);
    list_each (node, &supervisor->sandboxes) {
        const struct sandbox_entry *sandbox = CONTAINER_OF(node, struct sandbox_entry, link);
        policy_announce(supervisor, sandbox, sandbox->policy.parsed, warnings);
    }
}
