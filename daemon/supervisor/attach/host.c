/* The host attachment: processes of this machine, by user, by cgroup, or all of them. */
#include <errno.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "supervisor/attach/cgroup.h"
#include "supervisor/attach/rules.h"
#include "sys/log.h"
#include "sys/users.h"

struct host_sandbox {
    struct sandbox_entry entry;
    enum nft_selector selector;
    struct buf uids; /* an array of struct uid_range */
    struct cgroup cgroup;
};

static struct supervisor *supervisor;
static struct watch inotify;

static struct host_sandbox *host_of(const struct sandbox_entry *sandbox)
{
    return CONTAINER_OF(sandbox, struct host_sandbox, entry);
}

static int apply(struct sandbox_entry *only, struct buf *cause)
{
    (void)only;
    return rules_apply(cause);
}

static void select_packets(const struct sandbox_entry *sandbox, struct nft_sandbox *rules)
{
    const struct host_sandbox *own = host_of(sandbox);
    rules->selector = own->selector;
    rules->uids = (struct nft_uids){(const void *)own->uids.memory,
                                    buf_size(&own->uids) / sizeof(struct uid_range)};
    rules->cgroup = cgroup_describe(&own->cgroup);
}

/* Under --all the operator is in the sandbox too, so only a capability tells them apart. */
static bool contains(const struct sandbox_entry *sandbox, int fd, struct ucred peer)
{
    (void)fd;
    const struct host_sandbox *own = host_of(sandbox);
    const struct uid_range *ranges = (const void *)own->uids.memory;
    for (size_t i = 0; i < buf_size(&own->uids) / sizeof *ranges; i++)
        if (peer.uid >= ranges[i].first && peer.uid <= ranges[i].last)
            return own->selector == NFT_SELECT_USER;
    return own->selector == NFT_SELECT_CGROUP && cgroup_holds(&own->cgroup, peer.pid);
}

static const struct attachment attachment = {
    .apply = apply, .select = select_packets, .contains = contains};

static int add(struct host_sandbox **added, enum nft_selector selector, const char *name)
{
    struct host_sandbox *own = *added = calloc(1, sizeof *own);
    if (!own) {
        log_msg("out of memory");
        return -ENOMEM;
    }
    own->selector = selector;
    sandbox_table_add(supervisor, &own->entry, &attachment, name);
    if (sandbox_table_find(supervisor, own->entry.name) == &own->entry)
        return 0;
    log_msg("two selectors would both make a sandbox named %s", own->entry.name);
    return -EINVAL;
}

static int add_cgroup(const char *path)
{
    struct cgroup cgroup = {0};
    struct host_sandbox *own;
    int error = cgroup_parse(&cgroup, path);
    if (error || (error = cgroup_scan(&cgroup, -1)) ||
        (error = add(&own, NFT_SELECT_CGROUP, cgroup.names[cgroup.depth - 1]))) {
        cgroup_free(&cgroup);
        return error;
    }
    if (cgroup.found < cgroup.depth)
        log_msg("warning: the cgroup %s does not exist; it is filtered from when it does", path);
    own->cgroup = cgroup;
    /* A deeper cgroup comes before one that may hold it. */
    sandbox_each (other, supervisor) {
        if (host_of(other)->cgroup.depth < cgroup.depth) {
            list_remove(&own->entry.link);
            list_append(&other->link, &own->entry.link);
            break;
        }
    }
    return 0;
}

int host_attach(struct supervisor *to)
{
    supervisor = to;
    const struct supervisor_config *config = &supervisor->config;
    struct host_sandbox *own;
    int error = 0;
    for (size_t i = 0; i < config->cgroups.count; i++)
        if ((error = add_cgroup(config->cgroups.items[i])))
            return error;
    for (size_t i = 0; i < config->users.count; i++)
        if ((error = add(&own, NFT_SELECT_USER, config->users.items[i])) ||
            (error = user_list_uids(&own->uids, "--match-user", config->users.items[i])))
            return error;
    if (!config->all || (error = add(&own, NFT_SELECT_ALL, "all")))
        return error;
    for (size_t i = 0; !error && i < config->except_users.count; i++)
        error = user_list_uids(&own->uids, "--except-user", config->except_users.items[i]);
    return error;
}

static int scan_cgroups(void)
{
    sandbox_each (sandbox, supervisor)
        if (sandbox->attachment == &attachment && host_of(sandbox)->selector == NFT_SELECT_CGROUP &&
            cgroup_scan(&host_of(sandbox)->cgroup, inotify.fd))
            return -EIO;
    return 0;
}

static void on_cgroups(struct watch *watch)
{
    char unread[4 * KIB];
    while (read(watch->fd, unread, sizeof unread) > 0)
        continue;
    struct buf cause = {0};
    if (scan_cgroups() || log_failure(rules_apply(&cause), &cause))
        supervisor_halt(supervisor);
}

int host_follow_cgroups(void)
{
    if (!supervisor->config.cgroups.count)
        return 0;
    int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (fd < 0 || (errno = -watch_start(&inotify, fd, on_cgroups)))
        return cannot("follow the cgroups");
    return scan_cgroups();
}
