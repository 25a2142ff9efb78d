#include "supervisor/policies.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

#include "ipc/policy_source.h"

static int load(struct loaded_policy *policy, const struct supervisor_config *config,
                const struct policy_reader *reader, const char *path, struct buf *cause)
{
    struct policy_input input = {.path = path,
                                 .allow = config->allow,
                                 .allow_count = config->allow_count,
                                 .observe = config->observe,
                                 .read = reader ? reader->read : NULL,
                                 .context = reader ? reader->context : NULL};
    *policy = (struct loaded_policy){0};
    if (policy_source_load(&policy->parsed, &input, &policy->source, cause) == 0)
        return 0;
    buf_free(&policy->source);
    policy->parsed = NULL;
    return -EINVAL;
}

/* A file that is there but cannot be read must not give way to the default, which may be wider. */
static bool is_absent(struct buf *path)
{
    struct stat status;
    return lstat(buf_text(path), &status) < 0 && errno == ENOENT && !path->failed;
}

int policies_load_named(struct loaded_policy *policy, const struct supervisor_config *config,
                        const struct policy_reader *reader, const char *name, struct buf *cause)
{
    *policy = (struct loaded_policy){0};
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
    return fnmatch("*.y?(a)ml", file_name, FNM_PERIOD | FNM_EXTMATCH) == 0;
}

static int check_directory(const struct supervisor_config *config,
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
        struct loaded_policy policy;
        *strrchr(entry->d_name, '.') = '\0';
        error = policies_load_named(&policy, config, reader, entry->d_name, cause);
        policies_free(&policy);
    }
    closedir(listing);
    return error;
}

int policies_load_default(struct loaded_policy *policy, const struct supervisor_config *config,
                          const struct policy_reader *reader, struct buf *cause)
{
    int error = load(policy, config, reader, config->policy, cause);
    if (!error && config->policy_dir && (error = check_directory(config, reader, cause)))
        policies_free(policy);
    return error;
}

bool policies_same(const struct loaded_policy *one, const struct loaded_policy *other)
{
    return buf_size(&one->source) == buf_size(&other->source) &&
           memcmp(buf_data(&one->source), buf_data(&other->source), buf_size(&one->source)) == 0;
}

void policies_free(struct loaded_policy *policy)
{
    if (policy->parsed)
        policy_unref(policy->parsed);
    buf_free(&policy->source);
    policy->parsed = NULL;
}
