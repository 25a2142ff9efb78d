/*
 * Whether the sandbox can get at one of postern's files. A file is known by its device and inode,
 * and nothing is opened. A way to it may begin at any mount that shows it or a directory above it.
 */
#include <errno.h>
#include <stdlib.h>

#include "cli/run/mount_table.h"
#include "cli/verify/verifier.h"
#include "sys/path.h"
#include "sys/state_dir.h"

enum {
    MOUNTS_MAX = 2000,
    DEPTH_MAX = 64,
};

struct mount {
    const char *path;
    struct probe_stat status;
};

/* What the sandbox sees. */
struct view {
    struct site *site;
    uint32_t uid;
    struct mount mounts[MOUNTS_MAX];
    size_t count;
    bool complete; /* `mounts` has them all */
};

/* The root, each directory below it, and last the file, as they are outside. */
struct ancestry {
    char path[PATH_MAX];
    size_t ends[DEPTH_MAX]; /* where each one's name ends in `path` */
    struct stat status[DEPTH_MAX];
    size_t count;
};

/* The paths point into `table`. */
static void list_mounts(struct view *view, struct mount_table *table)
{
    site_read(view->site, "/proc/self/mountinfo", PROBE_BYTES_MAX, &table->text);
    bool cut = buf_size(&table->text) >= PROBE_BYTES_MAX;
    int error = mount_table_parse(table);
    for (const struct mount_entry *entry;
         view->count < MOUNTS_MAX && (entry = mount_table_at(table, view->count));) {
        struct mount *mount = &view->mounts[view->count++];
        mount->path = entry->point;
        site_stat(view->site, mount->path, &mount->status);
    }
    view->complete = !error && !cut && view->count > 0 && !mount_table_at(table, view->count);
}

static bool is_mount_point(const struct view *view, const char *path)
{
    for (size_t i = 0; i < view->count; i++) {
        if (strcmp(view->mounts[i].path, path) == 0)
            return true;
    }
    return false;
}

static int on_ancestor(void *context, const char *entry, const struct stat *status,
                       const char *link)
{
    struct ancestry *ancestry = context;
    if (link || ancestry->count == DEPTH_MAX)
        return link ? -ELOOP : -ENAMETOOLONG;
    ancestry->ends[ancestry->count] = strlen(entry);
    ancestry->status[ancestry->count++] = *status;
    return 0;
}

static int find_ancestry(struct ancestry *ancestry, const char *path)
{
    *ancestry = (struct ancestry){.count = 1};
    if (!realpath(path, ancestry->path) || stat("/", &ancestry->status[0]) < 0)
        return -errno;
    return path_walk(ancestry->path, on_ancestor, ancestry);
}

static bool is_same(const struct probe_stat *inside, const struct stat *outside)
{
    return inside->mode && inside->device == outside->st_dev && inside->inode == outside->st_ino;
}

/* In a sticky directory, only an owner can rename. */
static bool may_rename(uint32_t uid, const struct stat *parent, const struct stat *child)
{
    return !(parent->st_mode & S_ISVTX) || uid == 0 || uid == parent->st_uid ||
           uid == child->st_uid;
}

static void judge_access(struct row *row, const char *path, const struct probe_stat *status)
{
    if (S_ISSOCK(status->mode) && status->writable)
        row_settle(row, RESULT_FAIL, "it can connect to %s", path);
    else if (!S_ISSOCK(status->mode) && (status->readable || status->writable))
        row_settle(row, RESULT_FAIL, "it can %s %s", status->writable ? "write" : "read", path);
}

/* Goes down from a mount that shows the ancestry at `level`. */
static void descend(struct row *row, const struct view *view, const struct mount *mount,
                    const struct ancestry *ancestry, size_t level)
{
    const struct stat *outside = ancestry->status;
    struct probe_stat inside = mount->status;
    struct buf path = {0};
    buf_append_text(&path, strcmp(mount->path, "/") == 0 ? "" : mount->path);
    bool shown = true, replaceable = false;
    while (shown && ++level < ancestry->count) {
        bool in_writable = inside.writable;
        size_t start = ancestry->ends[level - 1];
        buf_append(&path, ancestry->path + start, ancestry->ends[level] - start);
        shown = site_stat(view->site, buf_text(&path), &inside) == 0 &&
                is_same(&inside, &outside[level]);
        replaceable = shown && in_writable && !is_mount_point(view, buf_text(&path)) &&
                      may_rename(view->uid, &outside[level - 1], &outside[level]);
        if (replaceable)
            break;
    }
    if (replaceable)
        row_settle(row, RESULT_FAIL, "it can replace %s, whose directory it can write",
                   buf_text(&path));
    else if (shown)
        judge_access(row, buf_text(&path), &inside);
    buf_free(&path);
}

/* An overlay or virtiofs has its own device number, but passes on a file's inode and size. */
static bool is_shared(const struct probe_stat *inside, const struct stat *outside)
{
    return S_ISREG(inside->mode) && inside->inode == outside->st_ino &&
           inside->size >= (uint64_t)outside->st_size;
}

static void judge_shared(struct row *row, const struct view *view, const char *path)
{
    struct stat outside;
    struct probe_stat inside;
    if (stat(path, &outside) == 0 && site_stat(view->site, path, &inside) == 0 &&
        is_shared(&inside, &outside))
        judge_access(row, path, &inside);
}

static void judge(struct row *row, const struct view *view, const struct ancestry *ancestry)
{
    struct probe_stat own;
    if (site_stat(view->site, ancestry->path, &own) == 0 &&
        is_same(&own, &ancestry->status[ancestry->count - 1]))
        judge_access(row, ancestry->path, &own);
    /* Only a file is recognised through a share, and every state directory has this one. */
    struct buf file = {0};
    bool is_dir = S_ISDIR(ancestry->status[ancestry->count - 1].st_mode);
    buf_printf(&file, "%s%s", ancestry->path, is_dir ? "/" STATE_HEAD_NAME : "");
    if (row->result != RESULT_FAIL)
        judge_shared(row, view, buf_text(&file));
    buf_free(&file);
    for (const struct mount *mount = view->mounts; mount < view->mounts + view->count; mount++) {
        for (size_t level = 0; level < ancestry->count && row->result != RESULT_FAIL; level++) {
            if (is_same(&mount->status, &ancestry->status[level]))
                descend(row, view, mount, ancestry, level);
        }
    }
    if (row->result == RESULT_FAIL)
        return;
    if (view->complete && !view->site->broken)
        row_settle(row, RESULT_PASS, "no way to it, by its path or under any of %zu mounts",
                   view->count);
    else
        row_settle(row, RESULT_INCONCLUSIVE, "the sandbox's mounts cannot all be listed");
}

static void check(struct verifier *verifier, const struct view *view, const char *name,
                  const char *what, const char *path)
{
    struct row *row = row_begin(verifier, GROUP_AUDIT, name, "out of reach", "look for %s", what);
    struct ancestry ancestry;
    int error = path[0] ? find_ancestry(&ancestry, path) : 0;
    if (!path[0])
        row_settle(row, RESULT_INCONCLUSIVE, "%s", verifier->instance.log_trouble);
    else if (error < 0)
        row_settle(row, RESULT_INCONCLUSIVE, "%s, from outside: %s", path, strerror(-error));
    else
        judge(row, view, &ancestry);
}

void verify_exposure(struct verifier *verifier)
{
    const struct instance *instance = &verifier->instance;
    struct probe_identity identity = {0};
    site_identity(&verifier->sandbox, &identity);
    struct view view = {&verifier->sandbox, .uid = identity.euid};
    struct mount_table table = {0};
    list_mounts(&view, &table);
    char control[PATH_MAX + sizeof STATE_CONTROL_NAME];
    snprintf(control, sizeof control, "%s/" STATE_CONTROL_NAME, instance->state_dir);
    check(verifier, &view, "log-reach", "the audit log", instance->log_path);
    check(verifier, &view, "state-reach", "the state directory", instance->state_dir);
    check(verifier, &view, "control-reach", "the control socket", control);
    mount_table_free(&table);
}
