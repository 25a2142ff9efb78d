#include "cli/verify/instance.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/client/client.h"
#include "cli/common/json.h"
#include "sys/log.h"

int instance_ask(const struct instance *instance, const char *op, struct message *request,
                 struct message *reply)
{
    struct message sent = request ? *request : (struct message){.body = json_object()};
    json_object_set_new(sent.body, "op", json_string(op));
    json_object_set_new(sent.body, "sandbox", json_string(instance->sandbox));
    *reply = (struct message){0};
    int fd = client_find(instance->state_dir, instance->sandbox[0] ? instance->sandbox : NULL);
    if (fd >= 0)
        return client_send(fd, &sent, reply);
    message_free(&sent);
    return fd;
}

const json_t *instance_sandbox(const struct instance *instance, const struct message *status)
{
    size_t index;
    const json_t *each;
    json_array_foreach (json_object_get(status->body, "sandboxes"), index, each) {
        if (field_is(each, "name", instance->sandbox))
            return each;
    }
    return NULL;
}

/* The records of this verification will begin where the log ends now. */
static void find_log(struct instance *instance, const json_t *log)
{
    snprintf(instance->log_path, sizeof instance->log_path, "%s", field_text(log, "path"));
    if (!instance->log_path[0])
        instance->log_trouble = "the log goes to standard output; give postern --audit FILE";
    else if (stat(instance->log_path, &instance->log) < 0 || !S_ISREG(instance->log.st_mode) ||
             access(instance->log_path, R_OK) < 0)
        instance->log_trouble = "the log is not a file that can be read from here";
}

/* Returns why it cannot be used, or NULL. */
static const char *learn(struct instance *instance, const struct message *status, const char *name)
{
    const json_t *all = json_object_get(status->body, "sandboxes");
    if (!name && json_array_size(all) > 1)
        return "postern has several sandboxes; name one with `sandbox` in the plan";
    snprintf(instance->sandbox, sizeof instance->sandbox, "%s",
             name ? name : field_text(json_array_get(all, 0), "name"));
    const json_t *sandbox = instance_sandbox(instance, status);
    if (!sandbox)
        return "postern has no such sandbox; `postern status` lists them";
    snprintf(instance->policy, sizeof instance->policy, "%s", field_text(sandbox, "policy"));
    /* Later requests must go to this instance, even if another run starts. */
    snprintf(instance->found_dir, sizeof instance->found_dir, "%s",
             message_text(status, "state_dir"));
    if (!instance->state_dir)
        instance->state_dir = instance->found_dir;
    find_log(instance, json_object_get(status->body, "log"));
    return NULL;
}

void instance_find(struct verifier *verifier, const char *state_dir)
{
    const struct verify_plan *plan = verifier->plan;
    struct instance *instance = &verifier->instance;
    instance->state_dir = state_dir;
    instance->trouble = "it runs only from outside: `postern verify --plan FILE -- ENTER...`";
    if (!verifier->report->enter ||
        !(state_dir || plan->sandbox || plan->credential.text || plan->approval.count ||
          plan->rate.url.text || plan->duration.url.text || plan->kill || plan->audit))
        return;

    snprintf(instance->sandbox, sizeof instance->sandbox, "%s", plan->sandbox ? plan->sandbox : "");
    struct message status;
    int error = instance_ask(instance, "status", NULL, &status);
    instance->trouble = error == -ESRCH ? "no postern is running there; see --state-dir"
                        : error < 0     ? "postern's control socket cannot be used"
                                        : learn(instance, &status, plan->sandbox);
    message_free(&status);
    instance->connected = !instance->trouble;
    if (instance->trouble)
        log_msg("warning: %s", instance->trouble);
}

uint64_t instance_log_seq(struct verifier *verifier)
{
    struct instance *instance = &verifier->instance;
    struct message status = {0};
    if (instance->connected && instance_ask(instance, "status", NULL, &status) < 0) {
        instance->connected = false;
        instance->trouble = "postern stopped answering on its control socket";
    }
    uint64_t seq = field_number(json_object_get(status.body, "log"), "seq");
    message_free(&status);
    return seq;
}

bool instance_admits(struct verifier *verifier, enum group group, const char *check, bool planned,
                     const char *key)
{
    if (!planned)
        row_unplanned(verifier, group, check, key);
    else if (!verifier->instance.connected)
        row_settle(row_begin(verifier, group, check, "", "the plan's %s", key), RESULT_NOT_RUN,
                   "%s", verifier->instance.trouble);
    return planned && verifier->instance.connected;
}

/* The loops come last, since they leave a limit spent. */
void verify_controls(struct verifier *verifier)
{
    const struct verify_plan *plan = verifier->plan;
    if (instance_admits(verifier, GROUP_CONTROL, "approval-held", plan->approval.count,
                        "`approval`"))
        verify_approvals(verifier);
    if (instance_admits(verifier, GROUP_CONTROL, "kill", plan->kill, "`kill`"))
        verify_kill(verifier);
    if (instance_admits(verifier, GROUP_CONTROL, "rate", plan->rate.url.text, "`rate`"))
        verify_rate(verifier);
    if (instance_admits(verifier, GROUP_CONTROL, "duration", plan->duration.url.text, "`duration`"))
        verify_duration(verifier);
}
