#include "supervisor/sandbox_table.h"

#include <stdio.h>
#include <stdlib.h>

#include "supervisor/handover.h"
#include "supervisor/kill_switch.h"
#include "sys/log.h"

struct sandbox_entry *sandbox_table_next(const struct supervisor *supervisor,
                                         const struct sandbox_entry *sandbox)
{
    struct list *node = sandbox ? sandbox->link.next : supervisor->sandboxes.next;
    return node == &supervisor->sandboxes ? NULL : CONTAINER_OF(node, struct sandbox_entry, link);
}

void sandbox_table_add(struct supervisor *supervisor, struct sandbox_entry *sandbox,
                       const struct attachment *attachment, const char *name)
{
    sandbox->supervisor = supervisor;
    sandbox->attachment = attachment;
    (void)snprintf(sandbox->name, sizeof sandbox->name, "%s", name);
    /* The name goes into JSON, onto terminals and into a file's name. */
    for (unsigned char *byte = (unsigned char *)sandbox->name; *byte; byte++)
        if (*byte < ' ' || *byte > '~')
            *byte = '_';
    sandbox->policy_name = sandbox->name;
    if (!handover_recall(sandbox)) {
        sandbox->worker = workers_choose(supervisor);
        sandbox->id = supervisor->next_sandbox_id++;
    }
    workers_need(sandbox->worker);
    list_append(&supervisor->sandboxes, &sandbox->link);
}

void sandbox_table_remove(struct sandbox_entry *sandbox)
{
    list_remove(&sandbox->link);
    worker_process_forget(sandbox->worker, sandbox);
    timeout_stop(&sandbox->retry);
    grants_drop(sandbox->supervisor, sandbox);
    listeners_close(&sandbox->listeners);
    policy_unref(sandbox->policy);
    policy_unref(sandbox->granted);
    free(sandbox->problem);
}

struct sandbox_entry *sandbox_table_find(const struct supervisor *supervisor, const char *name)
{
    sandbox_each (sandbox, supervisor)
        if (strcmp(sandbox->name, name) == 0)
            return sandbox;
    return NULL;
}

int sandbox_table_apply(struct supervisor *supervisor, struct sandbox_entry *only,
                        struct buf *cause)
{
    const struct attachment *last = NULL;
    sandbox_each (sandbox, supervisor) {
        if ((only && sandbox != only) || sandbox->attachment == last)
            continue;
        last = sandbox->attachment;
        int error = last->apply ? last->apply(only, cause) : 0;
        if (error)
            return error;
    }
    return 0;
}

int sandbox_table_apply_or_halt(struct supervisor *supervisor, struct sandbox_entry *only)
{
    struct buf cause = {0};
    int error = log_failure(sandbox_table_apply(supervisor, only, &cause), &cause);
    if (error)
        supervisor_halt(supervisor);
    return error;
}

struct policy *sandbox_files(const struct sandbox_entry *sandbox)
{
    return sandbox->policy ? sandbox->policy : sandbox->supervisor->policy;
}

struct policy *sandbox_policy(const struct sandbox_entry *sandbox)
{
    struct policy *open = sandbox->granted ? sandbox->granted : sandbox_files(sandbox);
    return kill_switch_covers(sandbox) ? policy_closed(open) : open;
}

void sandbox_set_problem(struct sandbox_entry *sandbox, const char *text)
{
    if (sandbox->problem && text && strcmp(sandbox->problem, text) == 0)
        return;
    free(sandbox->problem);
    sandbox->problem = text ? strdup(text) : NULL;
    if (!text)
        return;
    log_msg("warning: %s is %s", sandbox->name, text);
    supervisor_record(sandbox->supervisor, AUDIT_POLICY, sandbox,
                      json_pack("{ss sI so}", "action", "problem", "ifindex",
                                (json_int_t)sandbox->ifindex, "detail", message_string(text)));
}

void sandbox_explain_policy(struct sandbox_entry *sandbox, const char *fault)
{
    struct buf text = {0};
    if (fault)
        buf_printf(&text, "closed: %s", fault);
    else
        buf_printf(&text, "closed: there is no policy %s.yaml", sandbox->policy_name);
    sandbox_set_problem(sandbox, sandbox->policy ? NULL : buf_text(&text));
    buf_free(&text);
}

int sandbox_start_closed(struct sandbox_entry *sandbox, struct buf *fault)
{
    log_msg("warning: %s is closed: %s", sandbox->name, buf_text(fault));
    policy_unref(sandbox->policy);
    sandbox->policy = NULL;
    int error =
        policies_note_fault(sandbox->supervisor->policy_faults, sandbox->policy_name, fault);
    return error ? error : policies_load_closed(&sandbox->policy, fault);
}
