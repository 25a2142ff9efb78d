#include "supervisor/reload.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "policy/report.h"
#include "supervisor/policy_apply.h"
#include "supervisor/worker_sync.h"
#include "sys/files.h"
#include "sys/log.h"

enum {
    CHANGES_LISTED = 32,
    REPORTS_LISTED = 16
};

static bool has_same_files(const struct policy *one, const struct policy *other)
{
    return one && other ? policy_source_equal(policy_source(one), policy_source(other))
                        : one == other;
}

static int read_again(void *context, const char *path, struct buf *text)
{
    struct reload *reload = context;
    buf_append(&reload->paths, path, strlen(path) + 1);
    int error = file_read_regular(path, POLICY_MAX_BYTES, text);
    if (error == -ESPIPE) {
        text_escape(&reload->unread, path, strlen(path));
        buf_append_text(&reload->unread, ": only a regular file can be read again");
    }
    return error;
}

/* A credential that is lost does not count against a policy that is in force already. */
static int load_own(struct reload *reload, const struct sandbox_entry *sandbox,
                    const struct policy_reader *reader, struct policy **own)
{
    struct supervisor *supervisor = reload->supervisor;
    struct buf cause = {0};
    int error = policies_load_named(own, &supervisor->config, reader, sandbox->policy_name, &cause);
    if (!error && *own && (error = secrets_load(&supervisor->secrets, *own, &cause))) {
        bool is_new = !has_same_files(*own, sandbox->policy);
        policy_unref(*own);
        *own = is_new ? NULL : policy_ref(sandbox->policy);
    }
    if (!error)
        return 0;
    if (!*own && sandbox->policy && !sandbox->attachment->closes_on_fault)
        *own = policy_ref(sandbox->policy);
    return policies_note_fault(reload->faults, sandbox->policy_name, &cause);
}

/* A guest that is not served reads its policy at each new attempt. */
static int read_own(struct reload *reload, const struct policy_reader *reader)
{
    const struct supervisor *supervisor = reload->supervisor;
    size_t count = 1;
    list_each (node, &supervisor->sandboxes)
        count++;
    reload->own = calloc(count, sizeof(void *));
    int error = reload->own ? 0 : -ENOMEM;
    sandbox_each (sandbox, supervisor) {
        if (!error && sandbox->listeners.count)
            error = load_own(reload, sandbox, reader, &reload->own[reload->own_count]);
        reload->own_count += !error;
    }
    return error;
}

void reload_read(struct reload *reload, struct supervisor *supervisor)
{
    *reload = (struct reload){.supervisor = supervisor, .faults = json_object()};
    struct policy_reader reader = {read_again, reload};
    int error = policies_load_default(&reload->policy, &supervisor->config, &reader, reload->faults,
                                      &reload->cause);
    if (!error)
        error = read_own(reload, &reader);
    sandbox_each (sandbox, supervisor)
        if (!error && sandbox->attachment->admit_policy)
            error = sandbox->attachment->admit_policy(reload->policy, &reload->cause);
    if (!error)
        error = secrets_load(&supervisor->secrets, reload->policy, &reload->cause);
    if (buf_size(&reload->unread)) {
        buf_clear(&reload->cause);
        buf_append_text(&reload->cause, buf_text(&reload->unread));
    }
    if (error && !buf_size(&reload->cause))
        buf_append_text(&reload->cause, strerror(-error));
    reload->error = error;
}

void reload_free(struct reload *reload)
{
    policy_unref(reload->policy);
    for (size_t i = 0; i < reload->own_count; i++)
        policy_unref(reload->own[i]);
    free(reload->own);
    json_decref(reload->faults);
    buf_free(&reload->paths);
    buf_free(&reload->cause);
    buf_free(&reload->unread);
    worker_sync_unused_files(reload->supervisor);
}

bool reload_is_in_force(const struct reload *reload)
{
    bool same = !reload->error && has_same_files(reload->policy, reload->supervisor->policy) &&
                json_equal(reload->faults, reload->supervisor->policy_faults);
    size_t i = 0;
    sandbox_each (sandbox, reload->supervisor)
        same = same && has_same_files(reload->own[i++], sandbox->policy);
    return same;
}

static void swap_policy(struct policy **one, struct policy **other)
{
    struct policy *kept = *one;
    *one = *other;
    *other = kept;
}

static void swap_all(struct reload *reload)
{
    swap_policy(&reload->policy, &reload->supervisor->policy);
    size_t i = 0;
    sandbox_each (sandbox, reload->supervisor)
        swap_policy(&reload->own[i++], &sandbox->policy);
}

struct listing {
    json_t *lines;
    json_int_t count;
};

static void on_change(void *context, const char *line)
{
    struct listing *listing = context;
    if (listing->count++ < CHANGES_LISTED)
        json_array_append_new(listing->lines, json_string(line));
}

static json_t *describe_change(const struct policy *old, const struct policy *fresh)
{
    struct listing added = {json_array(), 0}, removed = {json_array(), 0};
    policy_list_changes(fresh, old, on_change, &added);
    policy_list_changes(old, fresh, on_change, &removed);
    return json_pack("{ss ss so so sI sI}", "old", policy_hash(old), "new", policy_hash(fresh),
                     "added", added.lines, "removed", removed.lines, "added_count", added.count,
                     "removed_count", removed.count);
}

static void record(struct supervisor *supervisor, const struct sandbox_entry *sandbox,
                   json_t *actor, json_t *change)
{
    json_t *extra = json_copy(actor);
    json_object_update(extra, change);
    supervisor_record(supervisor, AUDIT_POLICY, sandbox, extra);
}

/* One record for --policy, and one for each sandbox whose own policy changed, came or went. */
static json_t *record_changes(const struct reload *old, json_t *actor)
{
    struct supervisor *supervisor = old->supervisor;
    json_t *report = describe_change(old->policy, supervisor->policy);
    record(supervisor, NULL, actor, report);
    json_t *sandboxes = json_array();
    size_t i = 0;
    sandbox_each (sandbox, supervisor) {
        const struct policy *own = old->own[i++], *before = own ? own : old->policy;
        const struct policy *after = sandbox_files(sandbox);
        if ((!own && !sandbox->policy) || strcmp(policy_hash(before), policy_hash(after)) == 0)
            continue;
        json_t *change = describe_change(before, after);
        record(supervisor, sandbox, actor, change);
        if (json_array_size(sandboxes) >= REPORTS_LISTED) {
            json_array_clear(json_object_get(change, "added"));
            json_array_clear(json_object_get(change, "removed"));
        }
        json_object_set_new(change, "name", json_string(sandbox->name));
        json_array_append_new(sandboxes, change);
    }
    json_object_set_new(report, "sandboxes", sandboxes);
    return report;
}

static void record_failure(struct reload *reload, json_t *actor)
{
    struct supervisor *supervisor = reload->supervisor;
    const char *cause = buf_text(&reload->cause);
    buf_append_text(&supervisor->reload_error, cause);
    if (!supervisor->config.shares_stderr)
        log_msg("the old policy stays in force: %s", cause);
    json_t *failure =
        json_pack("{ss so}", "action", "reload-failed", "detail", message_string(cause));
    record(supervisor, NULL, actor, failure);
    json_decref(failure);
}

/* Returns their causes, as an array. */
static json_t *take_faults(struct reload *reload)
{
    struct supervisor *supervisor = reload->supervisor;
    json_decref(supervisor->policy_faults);
    supervisor->policy_faults = json_incref(reload->faults);
    sandbox_each (sandbox, supervisor)
        if (sandbox->attachment->closes_on_fault && !sandbox->dropped)
            sandbox_explain_policy(
                sandbox, json_string_value(json_object_get(reload->faults, sandbox->policy_name)));
    return reload_list_faults(supervisor);
}

json_t *reload_list_faults(const struct supervisor *supervisor)
{
    const char *name;
    json_t *fault, *causes = json_array();
    json_object_foreach (supervisor->policy_faults, name, fault)
        json_array_append(causes, fault);
    return causes;
}

json_t *reload_apply(struct reload *reload, json_t *actor)
{
    struct supervisor *supervisor = reload->supervisor;
    if (!reload->error) {
        swap_all(reload);
        reload->error = policy_apply_begin(supervisor, NULL, &reload->cause);
        if (reload->error) {
            swap_all(reload);
            policy_apply_begin_or_halt(supervisor, NULL);
        }
    }
    buf_clear(&supervisor->reload_error);
    json_t *report = NULL;
    if (reload->error) {
        record_failure(reload, actor);
    } else {
        report = record_changes(reload, actor);
        json_object_set_new(report, "faults", take_faults(reload));
        json_t *warnings = json_array();
        policy_announce_files(supervisor, warnings);
        json_object_set_new(report, "warnings", warnings);
        policy_apply_finish(supervisor, NULL);
        if (!supervisor->config.shares_stderr)
            log_msg("reloaded; the policy is %s", policy_hash(supervisor->policy));
    }
    json_decref(actor);
    return report;
}

void reload_on_signal(struct supervisor *supervisor)
{
    struct reload reload;
    reload_read(&reload, supervisor);
    json_decref(reload_apply(&reload, json_pack("{ss ss}", "action", "reload", "by", "SIGHUP")));
    reload_free(&reload);
}

json_t *reload_now(struct supervisor *supervisor, json_t *actor, struct buf *cause)
{
    struct reload reload;
    reload_read(&reload, supervisor);
    json_t *report = reload_apply(&reload, actor);
    if (reload.error)
        buf_printf(cause, "%s; the old policy stays in force", buf_text(&reload.cause));
    reload_free(&reload);
    return report;
}
