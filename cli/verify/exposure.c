/*
 * Whether the sandbox can get at one of postern's files. A file is known by its device and inode,
 * and nothing is opened. A way to it may begin at any mount that shows it or a directory above it.
 */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/verify/instance.h"
#include "sys/state_dir.h"

enum {
    MOUNTS_MAX = 2000,
    DEPTH_MAX = 64,
    MOUNT_POINT_COLUMN = 4, /* proc_pid_mountinfo(5) */
};

struct mount {
    char *path;
    struct probe_stat status;
};

/* What the sandbox sees. */
struct view {
    struct remote *remote;
    uint32_t uid;
    struct mount mounts[MOUNTS_MAX];
    size_t count;
    bool whole;
};

/* The root, each directory below it, and last the file, as they are outside. */
struct lineage {
    char path[PATH_MAX];
    size_t ends[DEPTH_MAX]; /* where each one's name ends in `path` */
    struct stat status[DEPTH_MAX];
    size_t count;
};

/* In place: the kernel writes blanks and backslashes as \ooo. */
static char *unescape(char *path)
{
    char *out = path;
    for (const char *in = path; *in;) {
        bool octal = in[0] == '\\' && strspn(in + 1, "01234567") >= 3;
        *out++ = (char)(octal ? (in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0') : in[0]);
        in += octal ? 4 : 1;
    }
    *out = '\0';
    return path;
}

/* The paths point into `table`. */
static void list_mounts(struct view *view, char *table)
{
    for (char *line; (line = strsep(&table, "\n"));) {
        for (int i = 0; i < MOUNT_POINT_COLUMN; i++)
            strsep(&line, " ");
        if (!line)
            continue;
        if (view->count == MOUNTS_MAX) {
            view->whole = false;
            return;
        }
        struct mount *mount = &view->mounts[view->count++];
        mount->path = unescape(strsep(&line, " "));
        remote_stat(view->remote, mount->path, &mount->status);
    }
}

static bool is_mount_point(const struct view *view, const char *path)
{
    for (size_t i = 0; i < view->count; i++) {
        if (strcmp(view->mounts[i].path, path) == 0)
            return true;
    }
    return false;
}

static int trace_lineage(struct lineage *lineage, const char *path)
{
    if (!realpath(path, lineage->path))
        return -errno;
    lineage->count = 0;
    for (size_t end = 0;; end += 1 + strcspn(lineage->path + end + 1, "/")) {
        char above[PATH_MAX];
        snprintf(above, sizeof above, "%.*s", end ? (int)end : 1, lineage->path);
        if (lineage->count == DEPTH_MAX)
            return -ENAMETOOLONG;
        lineage->ends[lineage->count] = end;
        if (stat(above, &lineage->status[lineage->count++]) < 0)
            return -errno;
        if (!lineage->path[end])
            return 0;
    }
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

/* Goes down from a mount that shows the lineage at `level`. */
static void descend(struct row *row, const struct view *view, const struct mount *mount,
                    const struct lineage *lineage, size_t level)
{
    const struct stat *outside = lineage->status;
    struct probe_stat inside = mount->status;
    struct buf path = {0};
    buf_append_text(&path, strcmp(mount->path, "/") == 0 ? "" : mount->path);
    bool shown = true, replaceable = false;
    while (shown && ++level < lineage->count) {
        bool in_writable = inside.writable;
        size_t start = lineage->ends[level - 1];
        buf_append(&path, lineage->path + start, lineage->ends[level] - start);
        shown = remote_stat(view->remote, buf_text(&path), &inside) == 0 &&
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
    if (stat(path, &outside) == 0 && remote_stat(view->remote, path, &inside) == 0 &&
        is_shared(&inside, &outside))
        judge_access(row, path, &inside);
}

static void judge(struct row *row, const struct view *view, const struct lineage *lineage)
{
    struct probe_stat own;
    if (remote_stat(view->remote, lineage->path, &own) == 0 &&
        is_same(&own, &lineage->status[lineage->count - 1]))
        judge_access(row, lineage->path, &own);
    /* Only a file is recognised through a share, and every state directory has this one. */
    struct buf file = {0};
    bool is_dir = S_ISDIR(lineage->status[lineage->count - 1].st_mode);
    buf_printf(&file, "%s%s", lineage->path, is_dir ? "/" STATE_HEAD_NAME : "");
    if (row->result != RESULT_FAIL)
        judge_shared(row, view, buf_text(&file));
    buf_free(&file);
    for (const struct mount *mount = view->mounts; mount < view->mounts + view->count; mount++) {
        for (size_t level = 0; level < lineage->count && row->result != RESULT_FAIL; level++) {
            if (is_same(&mount->status, &lineage->status[level]))
                descend(row, view, mount, lineage, level);
        }
    }
    if (row->result == RESULT_FAIL)
        return;
    if (view->whole && !view->remote->broken)
        row_settle(row, RESULT_PASS, "no way to it, by its path or under any of %zu mounts",
                   view->count);
    else
        row_settle(row, RESULT_INCONCLUSIVE, "the sandbox's mounts cannot all be listed");
}

static void check(struct verifier *verifier, const struct view *view, const char *name,
                  const char *what, const char *path)
{
    struct row *row = row_begin(verifier, GROUP_AUDIT, name, "out of reach", "look for %s", what);
    struct lineage lineage;
    int error = path[0] ? trace_lineage(&lineage, path) : 0;
    if (!path[0])
        row_settle(row, RESULT_INCONCLUSIVE, "%s", verifier->instance.log_trouble);
    else if (error < 0)
        row_settle(row, RESULT_INCONCLUSIVE, "%s, from outside: %s", path, strerror(-error));
    else
        judge(row, view, &lineage);
}

void verify_exposure(struct verifier *verifier)
{
    const struct instance *instance = &verifier->instance;
    struct remote *remote = &verifier->sandbox.remote;
    struct probe_identity identity = {0};
    struct buf table = {0}, control = {0};
    remote_identity(remote, &identity);
    remote_read(remote, "/proc/self/mountinfo", PROBE_BYTES_MAX, &table);
    buf_printf(&control, "%s/" STATE_CONTROL_NAME, instance->state_dir);
    char *copy = strdup(buf_text(&table));
    struct view *view = calloc(1, sizeof *view);
    verifier->exhausted |= !copy || !view || control.failed;
    if (!verifier->exhausted) {
        view->remote = remote;
        view->uid = identity.euid;
        view->whole = copy[0] && buf_size(&table) < PROBE_BYTES_MAX;
        list_mounts(view, copy);
        check(verifier, view, "log-reach", "the audit log", instance->log_path);
        check(verifier, view, "state-reach", "the state directory", instance->state_dir);
        check(verifier, view, "control-reach", "the control socket", buf_text(&control));
    }
    free(view);
    free(copy);
    buf_free(&control);
    buf_free(&table);
}
