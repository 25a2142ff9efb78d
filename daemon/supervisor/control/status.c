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

static json_t *describe_sandboxes(struct supervisor *supervisor, json_int_t *total)
{
    json_t *all = json_array();
    sandbox_each (sandbox, supervisor) {
        const struct policy *policy = sandbox_policy(sandbox);
        json_int_t count = (json_int_t)workers_connections(sandbox);
        *total += count;
        json_array_append_new(
            all, json_pack("{ss si ss ss sI sb so so*}", "name", sandbox->name, "worker_pid",
                           sandbox->worker->pid, "policy", policy_hash(policy), "mode",
                           policy_mode_name(policy_mode(policy)), "connections", count, "killed",
                           kill_switch_covers(sandbox), "wide", describe_width(policy), "problem",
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

/* The workers write the head, so it is not trusted. */
static json_t *describe_log(const struct supervisor *supervisor)
{
    struct audit_head head = supervisor->log.chain->head;
    head.hash[sizeof head.hash - 1] = '\0';
    return json_pack("{so? sI ss% ss?}", "path", json_string(supervisor->log.path), "seq",
                     (json_int_t)head.seq, "head", head.hash, strspn(head.hash, "0123456789abcdef"),
                     "error", workers_log_error(supervisor));
}

static json_t *describe_draining(const struct supervisor *supervisor)
{
    json_t *all = json_array();
    worker_each (worker, supervisor, NULL) {
        uint64_t now_ms = loop_now_ms(), left_ms = MAX(worker->drains_until_ms, now_ms) - now_ms;
        if (worker->drains_until_ms)
            json_array_append_new(all, json_pack("{si sI}", "pid", worker->pid, "seconds_left",
                                                 (json_int_t)(left_ms + 999) / 1000));
    }
    return all;
}

static void on_statuses(void *context)
{
    struct control_request *request = context;
    struct supervisor *supervisor = request->supervisor;
    const struct policy *policy = supervisor->policy;
    json_int_t connections = 0;
    json_t *sandboxes = describe_sandboxes(supervisor, &connections);
    bool listens = true;
    worker_each (worker, supervisor, NULL)
        listens &= worker->drains_until_ms || worker->status.body;
    const char *failure = buf_text(&supervisor->reload_error);
    json_t *status = json_pack("{sb sb}", "running", true, "ready", false);
    json_object_set_new(status, "faults", reload_list_faults(supervisor));
    json_object_set_new(status, "draining", describe_draining(supervisor));
    request->hooks->describe(status);
    bool ready = listens && json_is_true(json_object_get(status, "rules")) &&
                 !json_object_get(status, "firewall_fix");
    json_object_update_new(
        status, json_pack("{sb sb ss si si ss sI so so so sb so so so? so}", "ready", ready,
                          "listeners", listens, "version", POSTERN_VERSION, "pid", getpid(),
                          "worker_pid", supervisor->workers.slots[0]->pid, "policy",
                          policy_hash(policy), "connections", connections, "sandboxes", sandboxes,
                          "resolvers", describe_resolvers(&supervisor->machine.names.conf), "log",
                          describe_log(supervisor), "killed", supervisor->killed, "wide",
                          describe_width(policy), "grants", grants_describe(supervisor),
                          "reload_error", *failure ? message_string(failure) : NULL, "state_dir",
                          message_string(control_server_dir())));
    control_reply(request, status);
}

void control_status(struct control_request *request)
{
    workers_send(request->supervisor, NULL,
                 (struct worker_request){WORKER_STATUS, .context = request}, &request->gathering,
                 on_statuses);
}
