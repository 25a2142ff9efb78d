#include "supervisor/attach/cgroup.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "sys/files.h"
#include "sys/log.h"

static const char *find_root(void)
{
    static const char *const roots[] = {"/sys/fs/cgroup", "/sys/fs/cgroup/unified"};
    for (size_t i = 0; i < COUNT_OF(roots); i++) {
        struct statfs mount;
        if (statfs(roots[i], &mount) == 0 && mount.f_type == CGROUP2_SUPER_MAGIC)
            return roots[i];
    }
    return NULL;
}

/* The rules count levels from the machine's root cgroup, which alone has no type. */
static bool is_whole_hierarchy(const char *root)
{
    char type[64];
    (void)snprintf(type, sizeof type, "%s/cgroup.type", root);
    return access(type, F_OK) < 0;
}

static const char *split(struct cgroup *cgroup)
{
    char *rest = NULL;
    for (char *name = strtok_r(cgroup->text, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
            return "the path may not hold . or ..";
        if (cgroup->depth == CGROUP_MAX_DEPTH)
            return "the path is more than 16 levels deep";
        cgroup->names[cgroup->depth++] = name;
    }
    return cgroup->depth ? NULL : "the root cgroup holds everything; use --all";
}

int cgroup_parse(struct cgroup *cgroup, const char *path)
{
    const char *root = cgroup->root = find_root();
    size_t skip = root && strncmp(path, root, strlen(root)) == 0 ? strlen(root) : 0;
    cgroup->text = strdup(path + skip);
    const char *fault = cgroup->text ? split(cgroup) : "out of memory";
    if (fault) {
        log_msg("--match-cgroup %s: %s", path, fault);
        return -EINVAL;
    }
    if (root && is_whole_hierarchy(root))
        return 0;
    log_msg("--match-cgroup needs the machine's whole cgroup v2 hierarchy at /sys/fs/cgroup, %s",
            root ? "and this is a cgroup namespace" : "and it is not mounted");
    return -ENOTSUP;
}

/* One listing gives both the siblings and the one that is sought, so that they cannot disagree. */
static int scan_level(struct cgroup *cgroup, const char *directory)
{
    DIR *listing = opendir(directory);
    if (!listing)
        return errno == ENOENT ? 0 : -errno;
    uint32_t level = cgroup->found;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        uint64_t id = entry->d_ino;
        if (entry->d_type != DT_DIR || strcmp(entry->d_name, ".") == 0 ||
            strcmp(entry->d_name, "..") == 0)
            continue;
        buf_append(&cgroup->known, &id, sizeof id);
        if (strcmp(entry->d_name, cgroup->names[level]) == 0) {
            cgroup->path[level] = id;
            cgroup->found = level + 1;
        }
    }
    closedir(listing);
    return cgroup->known.failed ? -ENOMEM : 0;
}

int cgroup_scan(struct cgroup *cgroup, int inotify)
{
    struct buf directory = {0};
    buf_append_text(&directory, cgroup->root);
    buf_free(&cgroup->known);
    cgroup->found = 0;
    int error = 0;
    for (uint32_t level = 0; !error && level == cgroup->found && level < cgroup->depth; level++) {
        const char *path = buf_text(&directory);
        if (directory.failed)
            error = -ENOMEM;
        else if (inotify >= 0 && inotify_add_watch(inotify, path, IN_CREATE | IN_DELETE) < 0)
            error = errno == ENOENT ? 0 : -errno;
        else
            error = scan_level(cgroup, path);
        buf_printf(&directory, "/%s", cgroup->names[level]);
    }
    buf_free(&directory);
    if (error)
        log_msg("cannot follow the cgroup %s: %s", cgroup->names[cgroup->depth - 1],
                strerror(-error));
    return error;
}

bool cgroup_holds(const struct cgroup *cgroup, pid_t pid)
{
    char path[64];
    struct buf lines = {0}, wanted = {0};
    (void)snprintf(path, sizeof path, "/proc/%d/cgroup", pid);
    buf_append_text(&lines, "\n");
    (void)file_read(path, 64 * KIB, &lines);
    buf_append_text(&wanted, "\n0::");
    for (uint32_t level = 0; level < cgroup->depth; level++)
        buf_printf(&wanted, "/%s", cgroup->names[level]);
    const char *found = strstr(buf_text(&lines), buf_text(&wanted));
    bool holds = found && strspn(found + buf_size(&wanted), "/\n") > 0;
    buf_free(&lines);
    buf_free(&wanted);
    return holds;
}

struct nft_cgroup cgroup_describe(const struct cgroup *cgroup)
{
    return (struct nft_cgroup){.depth = cgroup->depth,
                               .path = cgroup->path,
                               .found = cgroup->found,
                               .known = (const void *)cgroup->known.memory,
                               .known_count = buf_size(&cgroup->known) / sizeof(uint64_t)};
}

void cgroup_free(struct cgroup *cgroup)
{
    free(cgroup->text);
    buf_free(&cgroup->known);
}
