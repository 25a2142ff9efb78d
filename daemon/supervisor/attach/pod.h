/* The pod attachment: a sandbox for each gate (sys/gate.h) that the CNI plugin has built. */
#pragma once

#include "supervisor/control/control_handlers.h"

/* pod.c: serves the pods that an earlier daemon had. Says why it failed. */
int pods_attach(struct supervisor *supervisor);

/* The requests of ipc/pod.h. */
control_handler pods_handle;

/* pod_records.c. What the daemon keeps in pods/, and what follows from a pod's object. */

/* NAMESPACE/POD, the name of its file in --policy-dir, and a number that follows from its UID. */
struct pod_identity {
    char name[SANDBOX_NAME_SIZE], policy_name[SANDBOX_NAME_SIZE];
    uint32_t instance;
};

struct pod_identity pod_identify(const json_t *pod);

/* A new array: the search list that the kubelet gives that namespace, judging by the daemon's. */
json_t *pod_search_list(const struct resolv_conf *own, const char *namespace);

/* Writes the list by which the plugin selects pods while no daemon runs, if it has changed. */
int pods_publish_selection(const struct supervisor *supervisor);

int pod_record_write(const struct supervisor *supervisor, const json_t *pod);
void pod_record_remove(const struct supervisor *supervisor, const char *id);

/* A new array of the valid records, the latest last, each with its "age_s". NULL on failure. */
json_t *pod_records_read(const struct supervisor *supervisor);
