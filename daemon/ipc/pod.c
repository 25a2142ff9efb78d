#include "ipc/pod.h"

#include <stdio.h>

#define LABEL "abcdefghijklmnopqrstuvwxyz0123456789-"

enum {
    LABEL_MAX = 63,
    SUBDOMAIN_MAX = 253,
    ID_MAX = 128
};

const char *pod_text(const json_t *pod, const char *key)
{
    const char *text = json_string_value(json_object_get(pod, key));
    return text ? text : "";
}

static bool is_made_of(const char *text, const char *letters, size_t size_max)
{
    return *text && *text != '.' && !text[strspn(text, letters)] && strlen(text) <= size_max;
}

bool pod_id_is_valid(const char *id)
{
    return is_made_of(id, LABEL "ABCDEFGHIJKLMNOPQRSTUVWXYZ_.", ID_MAX);
}

const char *pod_fault(const json_t *pod)
{
    if (!pod_id_is_valid(pod_text(pod, "id")))
        return "the container's ID is not one that CNI allows";
    if (!is_made_of(pod_text(pod, "namespace"), LABEL, LABEL_MAX) ||
        !is_made_of(pod_text(pod, "pod"), LABEL ".", SUBDOMAIN_MAX))
        return "the name of the pod or of its namespace is not one that Kubernetes allows";
    if (json_object_get(pod, "policy") && !is_made_of(pod_text(pod, "policy"), LABEL, LABEL_MAX))
        return "the annotation postern/policy takes up to 63 lower-case letters, digits and dashes";
    return NULL;
}

char *pod_path(char path[PATH_MAX], const char *state_dir, const char *name, const char *suffix)
{
    if (snprintf(path, PATH_MAX, "%s/" PODS_DIR_NAME "/%s%s", state_dir, name, suffix) >= PATH_MAX)
        *path = '\0';
    return path;
}
