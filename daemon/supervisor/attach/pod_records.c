#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "ipc/pod.h"
#include "supervisor/attach/pod.h"
#include "sys/files.h"
#include "sys/path.h"

struct pod_identity pod_identify(const json_t *pod)
{
    struct pod_identity identity;
    const char *namespace = pod_text(pod, "namespace"), *policy = pod_text(pod, "policy");
    (void)snprintf(identity.name, sizeof identity.name, "%s/%s", namespace, pod_text(pod, "pod"));
    (void)snprintf(identity.policy_name, sizeof identity.policy_name, "%s%s%s", namespace,
                   *policy ? "." : "", policy);
    const char *uid = pod_text(pod, *pod_text(pod, "uid") ? "uid" : "id");
    char hash[SHA256_HEX_SIZE] = "";
    (void)text_sha256(hash, uid, strlen(uid));
    hash[2 * sizeof identity.instance] = '\0';
    identity.instance = (uint32_t)strtoul(hash, NULL, 16);
    return identity;
}

json_t *pod_search_list(const struct resolv_conf *own, const char *namespace)
{
    const char *cluster = "cluster.local";
    for (size_t i = own->search_count; i-- > 0;)
        if (strncmp(own->search[i], "svc.", strlen("svc.")) == 0)
            cluster = own->search[i] + strlen("svc.");
    json_t *list = json_pack("[s++ s+ s]", namespace, ".svc.", cluster, "svc.", cluster, cluster);
    for (size_t i = 0; i < own->search_count; i++)
        if (!name_is_within(own->search[i], cluster))
            json_array_append_new(list, json_string(own->search[i]));
    return list;
}

int pods_publish_selection(const struct supervisor *supervisor)
{
    static struct buf published;
    DIR *listing = opendir(supervisor->config.policy_dir);
    if (!listing)
        return -errno;
    struct buf names = {0};
    buf_append_text(&names, "\n");
    for (const struct dirent *entry; (entry = listing_next(listing));)
        if (policies_is_named(entry->d_name))
            buf_printf(&names, "%.*s\n", (int)(strrchr(entry->d_name, '.') - entry->d_name),
                       entry->d_name);
    int result = buf_replace(&published, &names);
    char path[PATH_MAX];
    pod_path(path, supervisor->state_dir.path, PODS_SELECTED_NAME, "");
    if (result > 0 && (result = file_replace(path, &published, 0600)) < 0) {
        /* Without a list, no pod starts. With an old one, some might start unfiltered. */
        unlink(path);
        buf_free(&published);
    }
    return result;
}

int pod_record_write(const struct supervisor *supervisor, const json_t *pod)
{
    char path[PATH_MAX], *text = json_dumps(pod, JSON_COMPACT);
    if (!text)
        return -ENOMEM;
    struct buf contents = {0};
    buf_printf(&contents, "%s\n", text);
    int error =
        file_replace(pod_path(path, supervisor->state_dir.path, pod_text(pod, "id"), POD_RECORD),
                     &contents, 0600);
    free(text);
    buf_free(&contents);
    return error;
}

void pod_record_remove(const struct supervisor *supervisor, const char *id)
{
    char path[PATH_MAX];
    unlink(pod_path(path, supervisor->state_dir.path, id, POD_RECORD));
}

static json_int_t written_at(const json_t *record)
{
    return json_integer_value(json_object_get(record, "written_ns"));
}

json_t *pod_records_read(const struct supervisor *supervisor)
{
    char path[PATH_MAX];
    DIR *listing = opendir(pod_path(path, supervisor->state_dir.path, "", ""));
    json_t *records = listing ? json_array() : NULL;
    for (const struct dirent *entry; (entry = listing_next(listing));) {
        struct stat status;
        pod_path(path, supervisor->state_dir.path, entry->d_name, "");
        if (fnmatch("*" POD_RECORD, entry->d_name, 0) != 0 || stat(path, &status) < 0)
            continue;
        json_t *record = json_load_file(path, 0, NULL);
        json_int_t written_ns = status.st_mtim.tv_sec * 1000000000LL + status.st_mtim.tv_nsec;
        json_object_update_new(record, json_pack("{sI sI}", "written_ns", written_ns, "age_s",
                                                 (json_int_t)(time(NULL) - status.st_mtime)));
        size_t at = json_array_size(records);
        while (at > 0 && written_at(json_array_get(records, at - 1)) > written_ns)
            at--;
        if (!pod_fault(record))
            json_array_insert(records, at, record);
        json_decref(record);
    }
    return records;
}
