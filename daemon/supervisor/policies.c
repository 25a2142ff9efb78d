#include "supervisor/policies.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>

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

static int on_read(void *context, const char *path, struct buf *text)
{
    (void)context;
    return file_read(path, POLICY_MAX_BYTES, text);
}

static int load(struct policy **policy, const struct supervisor_config *config,
                const struct policy_reader *reader, const char *path, struct buf *cause)
{
    struct policy_input input = {.path = path,
                                 .allow = config->allow,
                                 .allow_count = config->allow_count,
                                 .include = config->include,
                                 .mode = config->mode,
                                 .profile = config->profile,
                                 .getenv = getenv,
                                 .cache = &cache,
                                 .previous = find_checked(path),
                                 .read = reader ? reader->read : on_read,
                                 .context = reader ? reader->context : NULL};
    return policy_parse(policy, &input, cause) < 0 ? -EINVAL : 0;
}

/* A file that is there but cannot be read must not give way to the default, which may be wider. */
static bool is_absent(struct buf *path)
{
    struct stat status;
    return lstat(buf_text(path), &status) < 0 && errno == ENOENT && !path->failed;
}

int policies_load_named(struct policy **policy, const struct supervisor_config *config,
                        const struct policy_reader *reader, const char *name, struct buf *cause)
{
    *policy = NULL;
    if (!config->policy_dir)
        return 0;
    struct buf path = {0}, misnamed = {0};
    buf_printf(&path, "%s/%s.yaml", config->policy_dir, name);
    buf_printf(&misnamed, "%s/%s.yml", config->policy_dir, name);
    int error = 0;
    if (!is_absent(&path)) {
        error = load(policy, config, reader, buf_text(&path), cause);
    } else if (!is_absent(&misnamed)) {
        buf_printf(cause, "%s: a sandbox's policy must be named %s.yaml", buf_text(&misnamed),
                   name);
        error = -EINVAL;
    }
    buf_free(&path);
    buf_free(&misnamed);
    return error;
}

bool policies_is_named(const char *file_name)
{
    return fnmatch("*.yaml", file_name, FNM_PERIOD) == 0 ||
           fnmatch("*.yml", file_name, FNM_PERIOD) == 0;
}

static int check_directory(struct list *passed, const struct supervisor_config *config,
                           const struct policy_reader *reader, struct buf *cause)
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
        error = policies_load_named(&policy, config, reader, entry->d_name, cause);
        if (policy)
            error = keep(passed, policy);
        policy_unref(policy);
    }
    closedir(listing);
    return error;
}

int policies_load_default(struct policy **policy, const struct supervisor_config *config,
                          const struct policy_reader *reader, struct buf *cause)
{
    int error = load(policy, config, reader, config->policy, cause);
    if (error)
        return error;
    struct list passed = {&passed, &passed};
    error = keep(&passed, *policy);
    if (!error && config->policy_dir)
        error = check_directory(&passed, config, reader, cause);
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
