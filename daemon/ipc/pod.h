/*
 * What the CNI plugin and the daemon say of a pod: a JSON object with the "id" of its sandbox
 * container, its "namespace", its name in "pod", its "uid", and any "policy" from its annotation.
 * The plugin sends that in three requests:
 *
 *     pod-select  the reply says whether it is "selected", or refuses a policy that is unusable
 *     pod-add     with the descriptor of its gate; replied to once it is served
 *     pod-del     with only an "id"
 *
 * They share the folder pods/ in the state directory.
 */
#pragma once

#include <limits.h>

#include "ipc/message.h"

#define PODS_DIR_NAME "pods"
#define POD_PIN ".gate"       /* after an ID: the plugin's, see sys/gate.h */
#define POD_RECORD ".json"    /* after an ID: the object, by which a daemon finds the pod again */
#define PODS_LOCK_NAME "lock" /* the plugin's */
#define PODS_SELECTED_NAME "selected" /* a line for each namespace that has a policy */

#define POD_MEMBERS                                                            \
    {                                                                          \
        {"id", JSON_STRING}, {"namespace", JSON_STRING}, {"pod", JSON_STRING}, \
            {"uid", JSON_STRING},                                              \
        {                                                                      \
            "policy", JSON_STRING                                              \
        }                                                                      \
    }

/* "" if it is missing. */
const char *pod_text(const json_t *pod, const char *key);

/* Each is about to be part of a path. The second returns a constant clause, or NULL if all is well.
 */
bool pod_id_is_valid(const char *id);
const char *pod_fault(const json_t *pod);

/* Returns `path`, which is that of `name` and `suffix` in pods/. */
char *pod_path(char path[PATH_MAX], const char *state_dir, const char *name, const char *suffix);
