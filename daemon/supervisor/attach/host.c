/* From the daemon's options to its sandboxes, in the order in which they claim a packet. */
#include <errno.h>
#include <string.h>

#include "supervisor/state.h"
#include "sys/log.h"
#include "sys/users.h"

static int check_pattern(const char *pattern)
{
    const char *star = strchr(pattern, '*'), *fault = NULL;
    if (strpbrk(pattern, "?[]/: \t") || (star && star[1]))
        fault = "expected a name, or the beginning of one and a star, such as 'tap*'";
    else if (strcspn(pattern, "*") >= IF_NAMESIZE)
        fault = "an interface's name has at most 15 characters";
    else if (link_matches(pattern, "lo"))
        fault = "this would match lo; use --all for the machine's own traffic";
    if (fault)
        log_msg("--interface %s: %s", pattern, fault);
    return fault ? -EINVAL : 0;
}

/* A deeper cgroup comes before one that may hold it. */
static void move_into_place(struct supervisor *supervisor, struct supervised *added)
{
    list_each (node, &supervisor->sandboxes) {
        if (CONTAINER_OF(node, struct supervised, link)->cgroup.depth < added->cgroup.depth) {
            list_remove(&added->link);
            list_append(node, &added->link);
            return;
        }
    }
}

static int add_cgroup(struct supervisor *supervisor, const char *path)
{
    struct cgroup cgroup = {0};
    int error = cgroup_parse(&cgroup, path);
    if (!error)
        error = cgroup_scan(&cgroup, -1);
    struct supervised *sandbox =
        error ? NULL : supervised_add(supervisor, cgroup.names[cgroup.depth - 1]);
    if (!sandbox) {
        cgroup_free(&cgroup);
        return error ? error : -ENOMEM;
    }
    if (cgroup.found < cgroup.depth)
        log_msg("warning: the cgroup %s does not exist; it is filtered from when it does", path);
    sandbox->selector = NFT_SELECT_CGROUP;
    sandbox->cgroup = cgroup;
    move_into_place(supervisor, sandbox);
    return 0;
}

static int add_user(struct supervisor *supervisor, const char *name)
{
    struct supervised *sandbox = supervised_add(supervisor, name);
    if (!sandbox)
        return -ENOMEM;
    sandbox->selector = NFT_SELECT_USER;
    return user_list_uids(&sandbox->uids, "--match-user", name);
}

static int add_everyone(struct supervisor *supervisor)
{
    struct supervised *sandbox = supervised_add(supervisor, "all");
    int error = sandbox ? 0 : -ENOMEM;
    struct text_list users = supervisor->config.except_users;
    for (size_t i = 0; !error && i < users.count; i++)
        error = user_list_uids(&sandbox->uids, "--except-user", users.items[i]);
    return error;
}

static int check_names(struct supervisor *supervisor)
{
    list_each (node, &supervisor->sandboxes) {
        struct supervised *sandbox = CONTAINER_OF(node, struct supervised, link);
        if (supervised_named(supervisor, sandbox->name) != sandbox) {
            log_msg("two selectors would both make a sandbox named %s", sandbox->name);
            return -EINVAL;
        }
    }
    return 0;
}

int selectors_parse(struct supervisor *supervisor)
{
    const struct supervisor_config *config = &supervisor->config;
    int error = 0;
    for (size_t i = 0; !error && i < config->interfaces.count; i++)
        error = check_pattern(config->interfaces.items[i]);
    for (size_t i = 0; !error && i < config->cgroups.count; i++)
        error = add_cgroup(supervisor, config->cgroups.items[i]);
    for (size_t i = 0; !error && i < config->users.count; i++)
        error = add_user(supervisor, config->users.items[i]);
    if (!error && config->all)
        error = add_everyone(supervisor);
    return error ? error : check_names(supervisor);
}
