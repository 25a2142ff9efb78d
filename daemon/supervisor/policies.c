#include "supervisor/policies.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "policy/file.h"
#include "sys/files.h"

/* A policy that passed the last check. Its guest gets it, unless the files have changed since. */
struct checked {
    struct list link;
    struct policy *policy;
};

static struct policy_cache cache = {.files = {&cache.files, &cache.files}};
static struct list checked = {&checked, &checked};

static struct policy *find_checked(const char *path)
{
    list_each (node, &checked) {
        struct policy *policy = CONTAINER_OF(node, struct checked, link)->policy;
        const struct policy_file *main = policy_file_at(policy, 0);
        if (main && main->kind != POLICY_FILE_MAIN)
            main = NULL;
        if (main && path ? strcmp(main->name, path) == 0 : !main && !path)
            return policy;
    }
    return NULL;
}

static int keep(struct list *list, struct policy *policy)
{
    struct checked *entry = malloc(sizeof *entry);
    if (!entry)
        return -ENOMEM;
    entry->policy = policy_ref(policy);
    list_append(list, &entry->link);
    return 0;
}

static void drop_all(struct list *list)
{
    for (struct list *node; (node = list_pop(list));) {
        policy_unref(CONTAINER_OF(node, struct checked, link)->policy);
        free(CONTAINER_OF(node, struct checked, link));
    }
}

/* What follows `directory` in the path; NULL if the path is not beneath it, or may lead out. */
static const char *beneath(const char *path, const char *directory)
{
    size_t size = strlen(directory);
    while (size && directory[size - 1] == '/')
        size--;
    if (strncmp(path, directory, size) != 0 || path[size] != '/' || strstr(path + size, "/.."))
        return NULL;
    return path + size + strspn(path + size, "/");
}

struct reading {
    const struct supervisor_config *config;
    const struct policy_reader *reader;
};

/* A pod's events show what is wrong with an include, and so could show another's secret. */
static int on_read(void *context, const char *path, struct buf *text)
{
    const struct reading *reading = context;
    if (reading->config->pods && !beneath(path, reading->config->policy_dir))
        return -EACCES;
    return reading->reader ? reading->reader->read(reading->reader->context, path, text)
                           : file_read(path, POLICY_MAX_BYTES, text);
}

/* `name` is NAMESPACE or NAMESPACE.NAME. */
static int check_credentials(const struct policy *policy, const char *directory, const char *name,
                             struct buf *cause)
{
    size_t cursor = 0, size = strcspn(name, ".");
    for (const struct credential *each; (each = policy_next_credential(policy, NULL, &cursor));) {
        const char *file = each->file ? beneath(each->file, directory) : NULL;
        if (file && strncmp(file, name, size) == 0 && (file[size] == '.' || file[size] == '/'))
            continue;
        buf_printf(cause,
                   "%s: a pod's credential must be a `file` of its own namespace: %s/%.*s.NAME",
                   each->source, directory, (int)size, name);
        return -EINVAL;
    }
    return 0;
}

static int load(struct policy **policy, const struct supervisor_config *config,
                const struct policy_reader *reader, const char *path, struct buf *cause)
{
    struct policy_input input = {.path = path,
                                 .allow = config->allow,
                                 .allow_count = config->allow_count,
                                 .include = config->include,
                                 .mode = config->pods && !path ? POLICY_CLOSED : config->mode,
                                 .profile = config->profile,
                                 .getenv = getenv,
                                 .cache = &cache,
                                 .previous = find_checked(path),
                                 .read = on_read,
                                 .context = &(struct reading){config, reader}};
    return policy_parse(policy, &input, cause) < 0 ? -EINVAL : 0;
}

/* A file that is there but cannot be read must not give way to the default, which may be wider. */
static bool is_absent(int directory, const char *name, const char *suffix)
{
    char file[PATH_MAX];
    struct stat status;
    (void)snprintf(file, sizeof file, "%s%s", name, suffix);
    return fstatat(directory, file, &status, AT_SYMLINK_NOFOLLOW) < 0 && errno == ENOENT;
}

int policies_load_named(struct policy **policy, const struct supervisor_config *config,
                        const struct policy_reader *reader, const char *name, struct buf *cause)
{
    *policy = NULL;
    if (!config->policy_dir)
        return 0;
    int directory = open(config->policy_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0) {
        buf_printf(cause, "--policy-dir %s: %s", config->policy_dir, strerror(errno));
        return -EINVAL;
    }
    struct buf path = {0};
    buf_printf(&path, "%s/%s.yaml", config->policy_dir, name);
    int error = 0;
    if (!is_absent(directory, name, ".yaml")) {
        error = load(policy, config, reader, buf_text(&path), cause);
        if (!error && config->pods &&
            (error = check_credentials(*policy, config->credentials_dir, name, cause))) {
            policy_unref(*policy);
            *policy = NULL;
        }
    } else if (!is_absent(directory, name, ".yml")) {
        buf_printf(cause, "%s/%s.yml: a sandbox's policy must be named %s.yaml", config->policy_dir,
                   name, name);
        error = -EINVAL;
    }
    buf_free(&path);
    close(directory);
    return error;
}

int policies_load_closed(struct policy **policy, struct buf *cause)
{
    return load(policy, &(struct supervisor_config){.mode = POLICY_CLOSED}, NULL, NULL, cause);
}

bool policies_is_named(const char *file_name)
{
    return fnmatch("*.yaml", file_name, FNM_PERIOD) == 0 ||
           fnmatch("*.yml", file_name, FNM_PERIOD) == 0;
}

int policies_note_fault(json_t *faults, const char *name, struct buf *cause)
{
    int failed = json_object_set_new_nocheck(faults, name, message_string(buf_text(cause)));
    buf_free(cause);
    return failed ? -ENOMEM : 0;
}

static int check_directory(struct list *passed, const struct supervisor_config *config,
                           const struct policy_reader *reader, json_t *faults, struct buf *cause)
{
    DIR *listing = opendir(config->policy_dir);
    if (!listing) {
        buf_printf(cause, "--policy-dir %s: %s", config->policy_dir, strerror(errno));
        return -EINVAL;
    }
    int error = 0;
    for (struct dirent *entry; !error && (entry = readdir(listing));) {
        if (!policies_is_named(entry->d_name))
            continue;
        struct policy *policy;
        *strrchr(entry->d_name, '.') = '\0';
        struct buf fault = {0};
        if (policies_load_named(&policy, config, reader, entry->d_name, &fault))
            error = policies_note_fault(faults, entry->d_name, &fault);
        else if (policy)
            error = keep(passed, policy);
        policy_unref(policy);
    }
    closedir(listing);
    return error;
}

int policies_load_default(struct policy **policy, const struct supervisor_config *config,
                          const struct policy_reader *reader, json_t *faults, struct buf *cause)
{
    int error = load(policy, config, reader, config->policy, cause);
    if (error)
        return error;
    struct list passed = {&passed, &passed};
    error = keep(&passed, *policy);
    if (!error && config->policy_dir)
        error = check_directory(&passed, config, reader, faults, cause);
    if (error) {
        drop_all(&passed);
        policy_unref(*policy);
        *policy = NULL;
        return error;
    }
    drop_all(&checked);
    list_move(&checked, &passed);
    return 0;
}

uint64_t *policies_last_file_id(void)
{
    return &cache.last_id;
}
