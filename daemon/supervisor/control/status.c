/* The answer to `status`. */
#include <unistd.h>

#include "policy/report.h"
#include "supervisor/control/control_handlers.h"
#include "supervisor/kill_switch.h"
#include "supervisor/reload.h"

static json_t *describe_width(const struct policy *policy)
{
    struct buf why = {0};
    json_t *text = policy_is_wide(policy, &why) ? json_string(buf_text(&why)) : json_null();
    buf_free(&why);
    return text;
}

static json_t *describe_sandboxes(struct supervisor *supervisor, const json_t *connections,
                                  json_int_t *total)
{
    json_t *all = json_array();
    sandbox_each (sandbox, supervisor) {
        const struct policy *policy = sandbox_policy(sandbox);
        json_int_t count =
            (uint32_t)json_integer_value(json_object_get(connections, sandbox->name));
        *total += count;
        json_array_append_new(
            all, json_pack("{ss ss ss sI sb so so*}", "name", sandbox->name, "policy",
                           policy_hash(policy), "mode", policy_mode_name(policy_mode(policy)),
                           "connections", count, "killed", kill_switch_covers(sandbox), "wide",
                           describe_width(policy), "problem",
                           sandbox->problem ? message_string(sandbox->problem) : NULL));
    }
    return all;
}

static json_t *describe_resolvers(const struct resolv_conf *conf)
{
    json_t *all = json_array();
    for (size_t i = 0; i < conf->server_count; i++) {
        char text[DNS_SERVER_TEXT_SIZE];
        json_array_append_new(all, message_string(dns_server_format(&conf->servers[i], text)));
    }
    return all;
}

static json_t *describe_log(const struct supervisor *supervisor, const struct message *worker)
{
    const char *head = message_text(worker, "log_head");
    return json_pack("{so? sI ss% ss?}", "path", json_string(supervisor->log.path), "seq",
                     message_number(worker, "log_seq"), "head", head,
                     strspn(head, "0123456789abcdef"), "error", control_log_error(worker));
}

static void on_worker_status(void *context, int error, struct message *worker)
{
    struct control_request *request = context;
    struct supervisor *supervisor = request->supervisor;
    const struct policy *policy = supervisor->policy;
    json_int_t connections = 0;
    json_t *sandboxes =
        describe_sandboxes(supervisor, json_object_get(worker->body, "connections"), &connections);
    const char *failure = buf_text(&supervisor->reload_error);
    json_t *status = json_pack("{sb sb}", "running", true, "ready", false);
    json_object_set_new(status, "faults", reload_list_faults(supervisor));
    request->hooks->describe(status);
    bool ready = !error && json_is_true(json_object_get(status, "rules")) &&
                 !json_object_get(status, "firewall_fix");
    json_object_update_new(
        status, json_pack("{sb sb ss si si ss sI so so so sb so so so? so}", "ready", ready,
                          "listeners", !error, "version", POSTERN_VERSION, "pid", getpid(),
                          "worker_pid", worker_process_pid(supervisor->worker), "policy",
                          policy_hash(policy), "connections", connections, "sandboxes", sandboxes,
                          "resolvers", describe_resolvers(&supervisor->machine.names.conf), "log",
                          describe_log(supervisor, worker), "killed", supervisor->killed, "wide",
                          describe_width(policy), "grants", grants_describe(supervisor),
                          "reload_error", *failure ? message_string(failure) : NULL, "state_dir",
                          message_string(control_server_dir())));
    control_reply(request, status);
}

void control_status(struct control_request *request)
{
    worker_process_send(
        request->supervisor->worker,
        (struct worker_request){WORKER_STATUS, .on_reply = on_worker_status, .context = request});
}
