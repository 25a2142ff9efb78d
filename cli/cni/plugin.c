#include "cli/cni/plugin.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/client/client.h"
#include "cli/cni/gate_build.h"
#include "cli/common/json.h"
#include "ipc/control_socket.h"
#include "ipc/pod.h"
#include "sys/fdpass.h"
#include "sys/files.h"
#include "sys/gate.h"
#include "sys/state_dir.h"

#define POLICY_ANNOTATION "postern/policy"
#define INPUT_MAX_BYTES (8 * MIB)

enum cni_error {
    CNI_OK,
    CNI_BAD_VERSION = 1,
    CNI_BAD_ENVIRONMENT = 4,
    CNI_BAD_JSON = 6,
    CNI_BAD_CONFIGURATION = 7,
    CNI_TRY_LATER = 11,
    CNI_NOT_FILTERED = 100, /* from here on, the numbers are a plugin's own */
};

static const char *const VERSIONS[] = {"0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0", NULL};

struct call {
    json_t *config, *pod; /* the second as in ipc/pod.h */
    const char *state_dir, *ifname;
    char pin[PATH_MAX];
    int network, gate, lock; /* descriptors, or negative */
    struct buf cause;
};

static enum cni_error fail(struct call *call, enum cni_error code, const char *cause)
{
    buf_append_text(&call->cause, cause);
    return code;
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

/* From CNI_ARGS, which is KEY=VALUE;KEY=VALUE. A name that is not UTF-8 stays invalid. */
static json_t *argument(const char *key)
{
    for (const char *pair = variable("CNI_ARGS"); *pair; pair += *pair == ';') {
        size_t size = strcspn(pair, ";"), skipped = strlen(key) + 1;
        if (strncmp(pair, key, skipped - 1) == 0 && pair[skipped - 1] == '=')
            return escaped_string(pair + skipped, size - skipped);
        pair += size;
    }
    return json_string("");
}

static json_t *describe_pod(const json_t *config)
{
    const json_t *policy =
        json_object_get(json_object_get(json_object_get(config, "runtimeConfig"), CNI_ANNOTATIONS),
                        POLICY_ANNOTATION);
    return json_pack("{so so so so so*}", "id", message_string(variable("CNI_CONTAINERID")),
                     "namespace", argument("K8S_POD_NAMESPACE"), "pod", argument("K8S_POD_NAME"),
                     "uid", argument("K8S_POD_UID"), "policy",
                     policy ? escaped_string(json_string_value(policy), json_string_length(policy))
                            : NULL);
}

/* `gate` may be negative, and `selected` NULL. */
static enum cni_error ask_daemon(struct call *call, const char *op, int gate, bool *selected)
{
    struct message request = {json_copy(call->pod), .fds = {gate}, .fd_count = gate >= 0},
                   reply = {0};
    json_object_set_new(request.body, "op", json_string(op));
    int fd = control_connect(AT_FDCWD, call->state_dir);
    int error = fd < 0 ? fd : client_converse(fd, &request, &reply, CLIENT_PATIENCE_MS);
    fdpass_close(&fd, 1);
    json_decref(request.body);
    if (error) {
        buf_printf(&call->cause, "the daemon on this node %s",
                   error == -ESRCH ? "is not running" : "does not answer");
        return CNI_TRY_LATER;
    }
    if (selected)
        *selected = message_flag(&reply, "selected");
    buf_append_text(&call->cause, message_text(&reply, "refusal"));
    message_free(&reply);
    return buf_size(&call->cause) ? CNI_NOT_FILTERED : CNI_OK;
}

static bool may_be_selected(const struct call *call)
{
    char path[PATH_MAX];
    struct buf list = {0}, line = {0};
    buf_printf(&line, "\n%s\n", pod_text(call->pod, "namespace"));
    bool may = json_object_get(call->pod, "policy") ||
               file_read(pod_path(path, call->state_dir, PODS_SELECTED_NAME, ""), INPUT_MAX_BYTES,
                         &list) ||
               !buf_size(&list) || strstr(buf_text(&list), buf_text(&line));
    buf_free(&list);
    buf_free(&line);
    return may;
}

/* While no daemon answers, the pods that the last one would have left alone still start. */
static enum cni_error select_pod(struct call *call, bool *selected)
{
    *selected = false;
    if (!*pod_text(call->pod, "namespace"))
        return CNI_OK;
    if (pod_fault(call->pod))
        return fail(call, CNI_NOT_FILTERED, pod_fault(call->pod));
    enum cni_error code = ask_daemon(call, "pod-select", -1, selected);
    return code == CNI_TRY_LATER && !may_be_selected(call) ? CNI_OK : code;
}

/* Calls for one container take turns, on one byte of a file, and then look for its gate. */
static void find_gate(struct call *call)
{
    char path[PATH_MAX];
    struct flock turn = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_len = 1};
    for (const char *letter = pod_text(call->pod, "id"); *letter; letter++)
        turn.l_start = (31 * turn.l_start + *letter) % UINT16_MAX;
    call->lock = open(pod_path(path, call->state_dir, PODS_LOCK_NAME, ""),
                      O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (call->lock >= 0)
        RETRY_ON_EINTR(fcntl(call->lock, F_SETLKW, &turn));
    call->gate =
        gate_open(pod_path(call->pin, call->state_dir, pod_text(call->pod, "id"), POD_PIN));
}

/* Tells the daemon, if there is one. The next finds that the gate is gone. */
static void withdraw(struct call *call)
{
    struct call quiet = {.pod = call->pod, .state_dir = call->state_dir};
    (void)ask_daemon(&quiet, "pod-del", -1, NULL);
    buf_free(&quiet.cause);
}

static enum cni_error build_gate(struct call *call)
{
    struct gate_build build = {call->network, call->ifname, .pin = call->pin};
    enum cni_error code = CNI_NOT_FILTERED;
    if (gate_build(&build, &call->cause) == 0 &&
        (code = ask_daemon(call, "pod-add", build.gate, NULL)))
        withdraw(call);
    if (code)
        gate_build_undo(&build);
    gate_build_free(&build);
    return code;
}

/* CHECK is an ADD that may build nothing. */
static enum cni_error add(struct call *call, bool builds)
{
    if (!json_is_object(json_object_get(call->config, "prevResult")))
        return fail(
            call, CNI_BAD_CONFIGURATION,
            "there is no prevResult: list postern after the plugin that makes the pod's link");
    bool selected = true;
    enum cni_error code = call->gate < 0 ? select_pod(call, &selected) : CNI_OK;
    if (code || !selected)
        return code;
    if (call->network < 0 || !*call->ifname)
        return fail(call, CNI_BAD_ENVIRONMENT, "CNI_NETNS and CNI_IFNAME must name the pod's link");
    if (call->gate < 0)
        return builds ? build_gate(call) : fail(call, CNI_NOT_FILTERED, "the pod has no gate");
    if (gate_check(call->gate, call->network, call->ifname, &call->cause))
        return CNI_NOT_FILTERED;
    return ask_daemon(call, "pod-add", call->gate, NULL);
}

/* The pod does not get its link back: a runtime may send this while something still runs there. */
static enum cni_error del(struct call *call)
{
    if (call->gate >= 0)
        withdraw(call);
    if (call->gate >= 0 && call->network >= 0)
        gate_detach(call->gate, call->network);
    int error = gate_remove(call->pin);
    return error ? fail(call, CNI_TRY_LATER, strerror(-error)) : CNI_OK;
}

static enum cni_error read_config(struct call *call)
{
    struct buf text = {0};
    json_error_t fault;
    int error = file_read_to_end(STDIN_FILENO, INPUT_MAX_BYTES, &text);
    call->config =
        json_loadb((const char *)buf_data(&text), buf_size(&text), JSON_ALLOW_NUL, &fault);
    buf_free(&text);
    if (error || !call->config)
        return fail(call, CNI_BAD_JSON, error ? strerror(-error) : "the configuration is not JSON");
    if (!text_matches_any(field_text(call->config, "cniVersion"), VERSIONS))
        return fail(call, CNI_BAD_VERSION, "cniVersion must be from 0.3.0 to 1.1.0");
    call->state_dir = json_object_get(call->config, "stateDir")
                          ? field_text(call->config, "stateDir")
                          : STATE_DIR_DAEMON;
    if (*call->state_dir != '/')
        return fail(call, CNI_BAD_CONFIGURATION, "stateDir must be an absolute path");
    return CNI_OK;
}

static enum cni_error serve(struct call *call, const char *command)
{
    enum cni_error code = read_config(call);
    /* The daemon collects the garbage, and its absence is no reason to hold back every pod. */
    if (code || strcmp(command, "GC") == 0 || strcmp(command, "STATUS") == 0)
        return code;
    if (!text_matches_any(command, (const char *[]){"ADD", "CHECK", "DEL", NULL}))
        return fail(call, CNI_BAD_ENVIRONMENT, "CNI_COMMAND is not one of CNI's");
    call->pod = describe_pod(call->config);
    if (!pod_id_is_valid(pod_text(call->pod, "id")))
        return fail(call, CNI_BAD_ENVIRONMENT,
                    "CNI_CONTAINERID is missing, or not one that CNI allows");
    call->ifname = variable("CNI_IFNAME");
    call->network = open(variable("CNI_NETNS"), O_RDONLY | O_CLOEXEC);
    find_gate(call);
    return strcmp(command, "DEL") == 0 ? del(call) : add(call, strcmp(command, "ADD") == 0);
}

static json_t *list_versions(void)
{
    json_t *versions = json_array();
    for (const char *const *each = VERSIONS; *each; each++)
        json_array_append_new(versions, json_string(*each));
    return json_pack("{so}", "supportedVersions", versions);
}

int cni_plugin_main(const char *command)
{
    signal(SIGPIPE, SIG_IGN);
    struct call call = {.network = -1, .gate = -1, .lock = -1};
    enum cni_error code = serve(&call, command);
    json_t *output = NULL;
    if (strcmp(command, "VERSION") == 0) {
        code = CNI_OK;
        output = list_versions();
    } else if (code) {
        output = json_pack("{si so}", "code", code, "msg", message_string(buf_text(&call.cause)));
    } else if (strcmp(command, "ADD") == 0) {
        output = json_incref(json_object_get(call.config, "prevResult"));
    }
    const char *version = field_text(call.config, "cniVersion");
    json_object_set_new(output, "cniVersion", json_string(*version ? version : "1.1.0"));
    bool written = !output || json_dumpfd(output, STDOUT_FILENO, 0) == 0;
    json_decref(output);
    json_decref(call.config);
    json_decref(call.pod);
    buf_free(&call.cause);
    fdpass_close((int[]){call.network, call.gate, call.lock}, 3);
    return code || !written ? EXIT_FAILURE : EXIT_SUCCESS;
}
