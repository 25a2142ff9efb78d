/* The running postern that guards the sandbox, for the checks that need its control socket. */
#include <errno.h>
#include <unistd.h>

#include "cli/client/client.h"
#include "cli/verify/verifier.h"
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

json_t *instance_status(const struct instance *instance)
{
    struct message reply;
    instance_ask(instance, "status", NULL, &reply);
    json_t *status = json_incref(reply.body);
    message_free(&reply);
    return status;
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
static const char *read_status(struct instance *instance, const struct message *status,
                               const char *name)
{
    const json_t *all = json_object_get(status->body, "sandboxes");
    if (!name && json_array_size(all) > 1)
        return "postern has several sandboxes; name one with `sandbox` in the plan";
    snprintf(instance->sandbox, sizeof instance->sandbox, "%s",
             name ? name : field_text(json_array_get(all, 0), "name"));
    const json_t *sandbox = field_find_named(status->body, "sandboxes", instance->sandbox);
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
    if (error == -ESRCH)
        instance->trouble = "no postern is running there; see --state-dir";
    else if (error < 0)
        instance->trouble = "postern's control socket cannot be used";
    else
        instance->trouble = read_status(instance, &status, plan->sandbox);
    message_free(&status);
    if (instance->trouble)
        log_msg("warning: %s", instance->trouble);
}
