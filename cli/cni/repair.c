/*
 * A pod whose network was made without the plugin has no gate, and its `postern wait` never ends.
 * Once its sandbox container is stopped, the kubelet makes it another. Nothing of the pod's own has
 * run by then, so nothing is lost.
 */
#include <errno.h>
#include <stdio.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "cli/cni/grpc.h"
#include "cli/cni/install.h"
#include "ipc/pod.h"
#include "sys/log.h"

#define SERVICE "/runtime.v1.RuntimeService/"
#define NAME_LABEL "io.kubernetes.container.name"
#define WAIT_CONTAINER "postern-wait"

enum {
    FIRST_DELAY_S = 5,
    DOUBLINGS_MAX = 7,
    NS_PER_S = 1000000000,
};

/* From the CRI's api.proto. */
enum {
    LIST_REQUEST_FILTER = 1,
    FILTER_LABEL_SELECTOR = 4,
    MAP_KEY = 1,
    MAP_VALUE = 2,
    LIST_RESPONSE_CONTAINERS = 1,
    CONTAINER_SANDBOX_ID = 2,
    CONTAINER_METADATA = 3,
    CONTAINER_STATE = 6,
    CONTAINER_CREATED_AT = 7,
    METADATA_NAME = 1,
    METADATA_ATTEMPT = 2,
    STATE_RUNNING = 1,
    STOP_REQUEST_SANDBOX_ID = 1,
};

static int list_waiting(const char *cri_socket, struct buf *response, struct buf *cause)
{
    struct buf label = {0}, filter = {0}, request = {0};
    protobuf_append(&label, MAP_KEY, NAME_LABEL, strlen(NAME_LABEL));
    protobuf_append(&label, MAP_VALUE, WAIT_CONTAINER, strlen(WAIT_CONTAINER));
    protobuf_append(&filter, FILTER_LABEL_SELECTOR, buf_data(&label), buf_size(&label));
    protobuf_append(&request, LIST_REQUEST_FILTER, buf_data(&filter), buf_size(&filter));
    int error = grpc_call(cri_socket, SERVICE "ListContainers", &request, response, cause);
    buf_free(&label);
    buf_free(&filter);
    buf_free(&request);
    return error;
}

/* The delay grows, since a pod that no policy selects gets no gate however often it tries. */
static bool has_waited_long(struct reader container)
{
    struct reader metadata = protobuf_get(container, CONTAINER_METADATA).bytes;
    struct reader name = protobuf_get(metadata, METADATA_NAME).bytes;
    uint64_t attempt = protobuf_get(metadata, METADATA_ATTEMPT).integer;
    uint64_t created_s = protobuf_get(container, CONTAINER_CREATED_AT).integer / NS_PER_S;
    return name.size == strlen(WAIT_CONTAINER) && reader_starts_with(name, WAIT_CONTAINER) &&
           protobuf_get(container, CONTAINER_STATE).integer == STATE_RUNNING &&
           (uint64_t)time(NULL) > created_s + (FIRST_DELAY_S << MIN(attempt, DOUBLINGS_MAX));
}

static int repair(const char *cri_socket, const char *state_dir, struct reader container,
                  struct buf *cause)
{
    struct reader given = protobuf_get(container, CONTAINER_SANDBOX_ID).bytes;
    char id[NAME_MAX], pin[PATH_MAX];
    (void)snprintf(id, sizeof id, "%.*s", (int)given.size, given.data);
    if (!has_waited_long(container) || !pod_id_is_valid(id) ||
        access(pod_path(pin, state_dir, id, POD_PIN), F_OK) == 0 || errno != ENOENT)
        return 0;
    struct buf request = {0}, response = {0};
    protobuf_append(&request, STOP_REQUEST_SANDBOX_ID, id, strlen(id));
    int error = grpc_call(cri_socket, SERVICE "StopPodSandbox", &request, &response, cause);
    if (!error)
        log_msg("stopped the pod sandbox %s, which started without the plugin", id);
    buf_free(&request);
    buf_free(&response);
    return error;
}

int cni_repair_pods(const char *cri_socket, const char *state_dir, struct buf *cause)
{
    struct buf response = {0};
    int error = list_waiting(cri_socket, &response, cause);
    struct reader list = reader_make(buf_data(&response), error ? 0 : buf_size(&response));
    for (struct protobuf_field each;
         (each = protobuf_next(&list, LIST_RESPONSE_CONTAINERS)).is_present;) {
        int failure = repair(cri_socket, state_dir, each.bytes, cause);
        error = error ? error : failure;
    }
    buf_free(&response);
    return error;
}
