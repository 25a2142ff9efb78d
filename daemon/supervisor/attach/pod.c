/*
 * A gate is closed unless the daemon listens in it, so whatever goes wrong here leaves one pod
 * closed. The kubelet gives a pod a new sandbox container, and so a new gate, whenever the old one
 * dies, which a workload can bring about. So a kill and a budget go by the pod's UID, and outlast
 * its gate by an hour.
 */
#include "supervisor/attach/pod.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ipc/pod.h"
#include "supervisor/attach/rules.h"
#include "supervisor/handover.h"
#include "supervisor/kill_switch.h"
#include "supervisor/policy_apply.h"
#include "supervisor/worker_sync.h"
#include "sys/fdpass.h"
#include "sys/gate.h"
#include "sys/log.h"
#include "sys/netns.h"
#include "sys/rtnetlink.h"

enum {
    TICK_MS = 1000,
    RETIREMENT_S = 3600,
};

struct pod {
    struct sandbox_entry entry;
    struct sandbox_gate gate;
    struct pod_identity identity;
    json_t *record;
    struct nft *nft;
    struct buf rules; /* see rules_differ() */
};

static struct supervisor *supervisor;
static struct timeout tick, sweep;
static bool has_unserved; /* a pod that an earlier daemon had could not be served yet */

/* Under --pods there is no other kind of sandbox. */
static struct pod *pod_of(struct sandbox_entry *sandbox)
{
    return sandbox ? CONTAINER_OF(sandbox, struct pod, entry) : NULL;
}

static struct pod *find(const char *id)
{
    sandbox_each (sandbox, supervisor)
        if (strcmp(pod_text(pod_of(sandbox)->record, "id"), id) == 0)
            return pod_of(sandbox);
    return NULL;
}

static int put_rules(struct pod *pod, struct buf *cause)
{
    struct nft_sandbox described;
    struct nft_ruleset ruleset = {.flavour = NFT_GATE,
                                  .sandboxes = &described,
                                  .sandbox_count = 1,
                                  .denials_per_s = DENIALS_PER_S};
    int error = rules_describe(&pod->entry, &described, cause);
    if (!error && rules_differ(&described, &pod->rules))
        error = nft_apply(pod->nft, &ruleset, cause);
    if (error)
        buf_free(&pod->rules);
    free((void *)described.udp.items);
    return error;
}

/* The worker judges every datagram too, so rules that lag behind let nothing out. */
static int apply(struct sandbox_entry *only, struct buf *cause)
{
    (void)cause;
    sandbox_each (sandbox, supervisor) {
        struct buf why = {0};
        if ((!only || sandbox == only) && put_rules(pod_of(sandbox), &why))
            log_msg("warning: %s may not get its UDP: %s", sandbox->name, buf_text(&why));
        buf_free(&why);
    }
    return 0;
}

static void select_packets(const struct sandbox_entry *sandbox, struct nft_sandbox *rules)
{
    (void)sandbox;
    rules->selector = NFT_SELECT_POD;
}

static const struct attachment attachment = {
    .apply = apply, .select = select_packets, .closes_on_fault = true};

static void record(const struct pod *pod, const char *action)
{
    supervisor_record(supervisor, AUDIT_POLICY, &pod->entry,
                      json_pack("{ss ss ss}", "action", action, "container",
                                pod_text(pod->record, "id"), "pod_uid",
                                pod_text(pod->record, "uid")));
}

/* Gives NULL, and no error, if there is no such file. */
static int load_policy(struct policy **policy, const char *name, struct buf *cause)
{
    int error = policies_load_named(policy, &supervisor->config, NULL, name, cause);
    if (*policy && (error = secrets_load(&supervisor->secrets, *policy, cause))) {
        policy_unref(*policy);
        *policy = NULL;
    }
    return error;
}

static void pod_free(struct pod *pod)
{
    sandbox_table_remove(&pod->entry);
    nft_close(pod->nft);
    fdpass_close((int[]){pod->gate.network, pod->gate.nflog}, 2);
    json_decref(pod->gate.search);
    json_decref(pod->record);
    buf_free(&pod->rules);
    free(pod);
}

static void dismiss(struct pod *pod)
{
    worker_sync_removal(&pod->entry);
    record(pod, "remove");
    pod_free(pod);
}

/* The reports come last, since until then the rules give them an earlier daemon's number. */
static int open_gate(struct pod *pod, struct buf *cause)
{
    struct sandbox_entry *sandbox = &pod->entry;
    int error = netns_enter(pod->gate.network);
    if (!error && !(sandbox->ifindex = if_nametoindex(GATE_INSIDE)))
        error = -ENODEV;
    if (!error && !handover_claim(sandbox, &pod->gate.nflog))
        error = listeners_open_guest(&sandbox->listeners, sandbox->ifindex, GATE_PORT);
    if (!error)
        error = nft_open(&pod->nft, cause);
    netns_leave();
    if (error || (error = put_rules(pod, cause)) || pod->gate.nflog >= 0 ||
        (error = netns_enter(pod->gate.network)))
        return error;
    pod->gate.nflog = nft_log_open(0, cause);
    netns_leave();
    return MIN(pod->gate.nflog, 0);
}

/* Takes `network`. A pod whose policy is unusable is served too, and denied everything. */
static int serve(json_t *object, int network, struct buf *cause)
{
    struct pod *pod = malloc(sizeof *pod);
    if (!pod) {
        close(network);
        return -ENOMEM;
    }
    *pod = (struct pod){
        .gate = {network, -1,
                 pod_search_list(&supervisor->machine.names.conf, pod_text(object, "namespace"))},
        .identity = pod_identify(object),
        .record = json_incref(object)};
    struct pod *earlier = pod_of(sandbox_table_find(supervisor, pod->identity.name));
    if (earlier)
        dismiss(earlier);

    struct sandbox_entry *sandbox = &pod->entry;
    sandbox->instance = pod->identity.instance;
    sandbox->gate = &pod->gate;
    sandbox_table_add(supervisor, sandbox, &attachment, pod->identity.name);
    sandbox->policy_name = pod->identity.policy_name;
    kill_switch_restore(supervisor, sandbox);
    struct buf fault = {0};
    bool is_bad = load_policy(&sandbox->policy, sandbox->policy_name, &fault) != 0;
    grants_apply(supervisor, sandbox);
    int error = open_gate(pod, cause);
    if (error) {
        pod_free(pod);
    } else {
        record(pod, "add");
        sandbox_explain_policy(sandbox, is_bad ? buf_text(&fault) : NULL);
        policy_announce(supervisor, sandbox, sandbox->policy, NULL);
        worker_sync_sandbox(sandbox);
    }
    buf_free(&fault);
    return error;
}

static void retire(const json_t *object)
{
    struct pod_identity identity = pod_identify(object);
    const struct sandbox_entry *heir = sandbox_table_find(supervisor, identity.name);
    if (!heir || heir->instance != identity.instance) {
        kill_switch_forget(supervisor, identity.name, identity.instance);
        worker_sync_retirement(supervisor, identity.name, identity.instance);
    }
    pod_record_remove(supervisor, pod_text(object, "id"));
}

/* The record stays, and its age starts again, if there is anything to remember. */
static void depart(struct pod *pod)
{
    const struct policy *policy = pod->entry.policy;
    bool is_kept =
        pod->entry.killed || !policy || policy_limits(policy) || policy_limited_rule(policy, 0);
    json_t *object = json_incref(pod->record);
    dismiss(pod);
    if (is_kept)
        (void)pod_record_write(supervisor, object);
    else
        retire(object);
    json_decref(object);
}

/* The plugin's requests. */

static void refuse(struct control_request *request, int error, struct buf *cause)
{
    control_refuse(request, error == -EINVAL ? "invalid" : NULL, "%s",
                   buf_size(cause) ? buf_text(cause) : strerror(-error));
    buf_free(cause);
}

/* A pod that asks for a policy never gets another, nor none. */
static void handle_select(struct control_request *request)
{
    const json_t *object = request->message.body;
    struct pod_identity identity = pod_identify(object);
    struct policy *policy = NULL;
    struct buf cause = {0};
    int error = load_policy(&policy, identity.policy_name, &cause);
    if (!error && !policy && json_object_get(object, "policy")) {
        buf_printf(&cause, "there is no policy %s.yaml", identity.policy_name);
        error = -EINVAL;
    } else if (!error && !policy && (error = pods_publish_selection(supervisor)) < 0) {
        buf_printf(&cause, "cannot list the policies: %s", strerror(-error));
    }
    if (error)
        refuse(request, error, &cause);
    else
        control_reply(request, json_pack("{sb}", "selected", policy != NULL));
    policy_unref(policy);
}

static void on_served(void *context)
{
    struct control_request *request = context;
    const struct pod *pod = find(message_text(&request->message, "id"));
    if (pod && !pod->entry.problem)
        control_reply(request, json_object());
    else
        control_refuse(request, NULL, "the pod is %s", pod ? pod->entry.problem : "gone");
}

static int add(struct message *message, struct buf *cause)
{
    char path[PATH_MAX];
    const char *id = message_text(message, "id");
    bool is_known = access(pod_path(path, supervisor->state_dir.path, id, POD_RECORD), F_OK) == 0;
    if (is_known && sandbox_table_find(supervisor, pod_identify(message->body).name)) {
        buf_append_text(cause, "the pod has a later sandbox container");
        return -EEXIST;
    }
    json_object_del(message->body, "op");
    int error = pod_record_write(supervisor, message->body);
    if (error)
        buf_printf(cause, "cannot keep a record of the pod: %s", strerror(-error));
    else if ((error = serve(message->body, message->fds[--message->fd_count], cause)) && !is_known)
        pod_record_remove(supervisor, id);
    return error;
}

static void handle_add(struct control_request *request)
{
    struct message *message = &request->message;
    struct buf cause = {0};
    int error = message->fd_count == 1 ? 0 : -EMFILE;
    if (!error && !find(message_text(message, "id")))
        error = add(message, &cause);
    if (error)
        refuse(request, error, &cause);
    else
        workers_send(supervisor, &find(message_text(message, "id"))->entry,
                     (struct worker_request){WORKER_SYNC, .context = request}, &request->gathering,
                     on_served);
}

static void on_cut(void *request)
{
    control_reply(request, json_object());
}

/* The reply waits for the resets, which need the gate's link. */
static void handle_del(struct control_request *request)
{
    struct pod *pod = find(message_text(&request->message, "id"));
    if (pod)
        depart(pod);
    workers_send(supervisor, NULL, (struct worker_request){WORKER_SYNC, .context = request},
                 &request->gathering, on_cut);
}

void pods_handle(struct control_request *request)
{
    const char *op = message_text(&request->message, "op");
    const char *fault = pod_fault(request->message.body);
    if (strcmp(op, "pod-del") == 0)
        handle_del(request);
    else if (fault)
        control_refuse(request, "invalid", "%s", fault);
    else if (strcmp(op, "pod-add") == 0)
        handle_add(request);
    else
        handle_select(request);
}

/* Upkeep. */

static void remove_gate(const json_t *object)
{
    char pin[PATH_MAX];
    (void)gate_remove(pod_path(pin, supervisor->state_dir.path, pod_text(object, "id"), POD_PIN));
}

static bool has_later_record(const json_t *records, size_t index)
{
    struct pod_identity own = pod_identify(json_array_get(records, index));
    while (++index < json_array_size(records)) {
        struct pod_identity later = pod_identify(json_array_get(records, index));
        if (later.instance == own.instance && strcmp(later.name, own.name) == 0)
            return true;
    }
    return false;
}

/* Returns whether it is worth another try. */
static bool find_again(json_t *object, bool warns)
{
    char pin[PATH_MAX];
    int network =
        gate_open(pod_path(pin, supervisor->state_dir.path, pod_text(object, "id"), POD_PIN));
    struct buf cause = {0};
    int error = network < 0 ? network : serve(object, network, &cause);
    bool is_unserved = error && error != -ENODEV && network != -ENOENT;
    if (error == -ENODEV)
        remove_gate(object);
    else if (is_unserved && warns)
        log_msg("warning: %s is closed for now: %s", pod_identify(object).name,
                buf_size(&cause) ? buf_text(&cause) : strerror(-error));
    buf_free(&cause);
    return is_unserved;
}

static int find_all_again(bool is_retry)
{
    json_t *object, *records = pod_records_read(supervisor);
    if (!records)
        return -errno;
    has_unserved = false;
    size_t i;
    json_array_foreach (records, i, object)
        if (!is_retry || (!has_later_record(records, i) &&
                          !sandbox_table_find(supervisor, pod_identify(object).name)))
            has_unserved |= find_again(object, !is_retry);
    json_decref(records);
    return 0;
}

/* A runtime whose configuration has lost the plugin deletes the pod's link, and sends no DEL. */
static void on_tick(struct timeout *timeout)
{
    if (supervisor->stopping)
        return;
    sandbox_each (sandbox, supervisor) {
        struct ifreq link = {.ifr_ifindex = (int)sandbox->ifindex};
        if (ioctl(sandbox->listeners.tcp[0], SIOCGIFNAME, &link) < 0 && errno == ENODEV) {
            remove_gate(pod_of(sandbox)->record);
            depart(pod_of(sandbox));
        }
    }
    if (has_unserved)
        (void)find_all_again(true);
    (void)pods_publish_selection(supervisor);
    timeout_start(timeout, TICK_MS, on_tick);
}

static void on_sweep(struct timeout *timeout)
{
    size_t i;
    json_t *object, *records = has_unserved ? NULL : pod_records_read(supervisor);
    json_array_foreach (records, i, object) {
        if (find(pod_text(object, "id")) ||
            json_integer_value(json_object_get(object, "age_s")) < RETIREMENT_S)
            continue;
        remove_gate(object);
        if (has_later_record(records, i))
            pod_record_remove(supervisor, pod_text(object, "id"));
        else
            retire(object);
    }
    json_decref(records);
    timeout_start(timeout, RETIREMENT_S * 1000ULL, on_sweep);
}

int pods_attach(struct supervisor *to)
{
    supervisor = to;
    char path[PATH_MAX];
    if ((errno = -netns_enter(netns_home())))
        return cannot("join network namespaces, for which --pods needs CAP_SYS_ADMIN");
    netns_leave();
    if ((errno = -directory_make(pod_path(path, supervisor->state_dir.path, "", ""))) ||
        (errno = -pods_publish_selection(supervisor)) || (errno = -find_all_again(false)))
        return cannot("use %s", path);
    timeout_start(&tick, TICK_MS, on_tick);
    timeout_start(&sweep, RETIREMENT_S * 1000ULL, on_sweep);
    return 0;
}
