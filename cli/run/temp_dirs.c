#include "cli/run/temp_dirs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/random.h"
#include "base/text.h"
#include "cli/run/layer.h"
#include "cli/run/summary.h"
#include "supervisor/write_log.h"
#include "sys/log.h"
#include "sys/path.h"
#include "sys/state_dir.h"

#define STORE_PREFIX "files-"
#define SPARE_MARK "."
#define OPEN_DIRECTORY (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

enum {
    MAX_NAMED = 10
};

/* Any user can take the usual name first. */
char *temp_dirs_store(char out[PATH_MAX], const char *temp)
{
    char runs[RUNS_DIR_SIZE], name[2 * RUNS_DIR_SIZE];
    int fd = directory_open_private(path_join(out, temp, path_name(runs_dir_path(runs))), false);
    if (fd >= 0)
        close(fd);
    if (fd >= 0 || fd == -ENOENT)
        return out;
    (void)snprintf(name, sizeof name, "%s" SPARE_MARK "%08x", path_name(runs), random_u32());
    return path_join(out, temp, name);
}

/* Removes the layers that hold no file, and then the store if it can. */
static bool remove_if_empty(const char *store)
{
    DIR *listing = opendir(store);
    for (const struct dirent *entry; (entry = listing_next(listing));) {
        char layer[PATH_MAX], files[PATH_MAX];
        path_join(files, path_join(layer, store, entry->d_name), LAYER_FILES);
        if (rmdir(files) == 0 || errno == ENOENT)
            layer_remove(AT_FDCWD, layer, NULL, NULL);
    }
    return rmdir(store) == 0;
}

/* The new name says that the user was told. Returns `out`. */
static char *set_aside(char out[PATH_MAX], const char *store)
{
    char parent[PATH_MAX], name[NAME_MAX];
    (void)snprintf(name, sizeof name, "left-%s", path_name(store) + strlen(STORE_PREFIX));
    return rename(store, path_join(out, path_parent(parent, store), name)) == 0
               ? out
               : path_join(out, "", store);
}

static void report_crashed(const char *parent)
{
    DIR *listing = opendir(parent);
    for (const struct dirent *entry; (entry = listing_next(listing));) {
        char store[PATH_MAX], left[PATH_MAX];
        int lock = strncmp(entry->d_name, STORE_PREFIX, strlen(STORE_PREFIX)) == 0
                       ? layer_lock_store(path_join(store, parent, entry->d_name))
                       : -1;
        if (lock < 0)
            continue;
        if (!remove_if_empty(store))
            log_msg("an earlier run was killed, and its temporary files wait in %s",
                    set_aside(left, store));
        close(lock);
    }
}

/* The store is locked before it gets its name, or another run would take it for a dead one's. */
static int open_store(struct place *place, struct buf *locks)
{
    char parent[PATH_MAX], draft[PATH_MAX], store[PATH_MAX], name[NAME_MAX];
    int fd = directory_open_private(path_join(parent, "", buf_text(&place->text)), true);
    buf_clear(&place->text);
    errno = -fd;
    if (fd < 0)
        return cannot("use %s", parent);
    close(fd);
    report_crashed(parent);
    if (!mkdtemp(path_join(draft, parent, ".XXXXXX")) || (fd = layer_lock_store(draft)) < 0)
        return cannot("make a directory in %s", parent);
    buf_append(locks, &fd, sizeof fd);
    (void)snprintf(name, sizeof name, STORE_PREFIX "%s", path_name(draft) + 1);
    if (rename(draft, path_join(store, parent, name)))
        return cannot("make %s", store);
    buf_append_text(&place->text, store);
    return 0;
}

int temp_dirs_open(struct layout *layout, struct buf *locks)
{
    places_each (place, &layout->places) {
        int error = place->kind == PLACE_TEMP ? open_store(place, locks) : 0;
        if (error)
            return error;
    }
    return 0;
}

struct commit {
    const struct layout *layout;
    int64_t began_ns, ended_ns;
    bool changed;
    struct buf left; /* the first few paths that stay as the host has them */
    size_t left_count;
};

/*
 * A socket of the host's stays too: to the command it only seemed to be stale. A file's ctime also
 * moves when the commit itself removes another name of it.
 */
static bool host_changed(const void *context, const struct stat *status)
{
    const struct commit *commit = context;
    int64_t changed_ns = write_log_time(status);
    return S_ISSOCK(status->st_mode) ||
           (changed_ns >= commit->began_ns &&
            (changed_ns < commit->ended_ns || write_log_ns(status->st_mtim) >= commit->began_ns));
}

static bool is_opaque(int directory)
{
    char mark = 0;
    return fgetxattr(directory, "user.overlay.opaque", &mark, 1) == 1 && mark == 'y';
}

static void move_entries(struct commit *commit, int from, int to, const char *path, bool is_new,
                         int depth);

/* Another user could have made the host's directory meanwhile, to catch the files. */
static bool move_directory(struct commit *commit, int from, int to, const char *path,
                           const struct stat *own, int depth)
{
    const char *name = path_name(path);
    struct stat host;
    if (depth == LAYER_MAX_DEPTH || fchmodat(from, name, own->st_mode | S_IRWXU, 0))
        return false;
    int source = openat(from, name, OPEN_DIRECTORY);
    if (source < 0)
        return false;
    bool was_there = fstatat(to, name, &host, AT_SYMLINK_NOFOLLOW) == 0;
    if (was_there && (!S_ISDIR(host.st_mode) || is_opaque(source)) &&
        !layer_remove(to, name, host_changed, commit)) {
        close(source);
        return false;
    }
    bool is_new = mkdirat(to, name, S_IRWXU) == 0;
    int target = openat(to, name, OPEN_DIRECTORY);
    bool usable = target >= 0 && fstat(target, &host) == 0 && host.st_uid == geteuid();
    if (usable) {
        fchmod(target, host.st_mode | S_IRWXU);
        move_entries(commit, source, target, path, is_new, depth + 1);
        fchmod(target, own->st_mode & 07777);
        futimens(target, (struct timespec[]){own->st_atim, own->st_mtim});
        unlinkat(from, name, AT_REMOVEDIR);
    } else {
        close(source);
    }
    if (target >= 0)
        close(target);
    return usable;
}

static bool move_entry(struct commit *commit, int from, int to, const char *path, int depth)
{
    const char *name = path_name(path);
    struct stat own, host;
    if (fstatat(from, name, &own, AT_SYMLINK_NOFOLLOW))
        return false;
    if (S_ISDIR(own.st_mode))
        return move_directory(commit, from, to, path, &own, depth);
    if (fstatat(to, name, &host, AT_SYMLINK_NOFOLLOW))
        host.st_mode = 0;
    /* A device is overlayfs's mark for a deletion, and the command's socket is dead by now. */
    if (S_ISCHR(own.st_mode) || S_ISSOCK(own.st_mode))
        return unlinkat(from, name, 0) == 0 &&
               (S_ISSOCK(host.st_mode) || layer_remove(to, name, host_changed, commit));
    if (S_ISDIR(host.st_mode) ? !layer_remove(to, name, host_changed, commit)
                              : host.st_mode && host_changed(commit, &host))
        return false;
    return renameat(from, name, to, name) == 0;
}

/* A repository of the host's keeps its hooks and configuration, in /tmp as in the project. */
static bool is_guarded(const struct commit *commit, int from, const char *path, bool is_new)
{
    static const char *const git_files[] = {"*/.git/config",
                                            "*/.git/config.worktree",
                                            "*/.git/commondir",
                                            "*/.git/hooks",
                                            "*/.git/hooks/*",
                                            "*/.git/modules/*/config",
                                            "*/.git/modules/*/config.worktree",
                                            "*/.git/modules/*/commondir",
                                            "*/.git/modules/*/hooks",
                                            "*/.git/modules/*/hooks/*",
                                            "*/.git/worktrees/*/config",
                                            "*/.git/worktrees/*/config.worktree",
                                            "*/.git/worktrees/*/commondir",
                                            "*/.git/worktrees/*/hooks",
                                            "*/.git/worktrees/*/hooks/*",
                                            NULL};
    struct stat own;
    if (places_get(&commit->layout->places, path))
        return true;
    if (is_new || !strstr(path, "/.git/") || !text_matches_any(path, git_files))
        return false;
    return fstatat(from, path_name(path), &own, AT_SYMLINK_NOFOLLOW) || !S_ISCHR(own.st_mode);
}

/* Closes `from`. */
static void move_entries(struct commit *commit, int from, int to, const char *path, bool is_new,
                         int depth)
{
    DIR *listing = fdopendir(from);
    for (const struct dirent *entry; (entry = listing_next(listing));) {
        char inner[PATH_MAX];
        commit->changed = true;
        if ((!*path_join(inner, path, entry->d_name) || is_guarded(commit, from, inner, is_new) ||
             !move_entry(commit, from, to, inner, depth)) &&
            commit->left_count++ < MAX_NAMED)
            paths_add(&commit->left, *inner ? inner : path);
    }
}

static void commit_store(struct commit *commit, const char *store)
{
    DIR *listing = opendir(store);
    for (const struct dirent *entry; (entry = listing_next(listing));) {
        char layer[PATH_MAX], path[PATH_MAX], directory[PATH_MAX] = "";
        path_join(layer, store, entry->d_name);
        if (readlink(path_join(path, layer, LAYER_PATH), directory, sizeof directory - 1) < 0)
            continue;
        chmod(path_join(path, layer, LAYER_FILES), S_IRWXU);
        int to = path_open(directory), from = to < 0 ? -1 : open(path, OPEN_DIRECTORY);
        if (from >= 0)
            move_entries(commit, from, to, directory, false, 0);
        if (to >= 0)
            close(to);
    }
}

void temp_dirs_commit(struct layout *layout, int64_t began_ns, struct buf *changed,
                      struct buf *summary)
{
    places_each (place, &layout->places) {
        if (place->kind != PLACE_TEMP || !strstr(buf_text(&place->text), "/" STORE_PREFIX))
            continue;
        struct commit commit = {layout, began_ns, .ended_ns = write_log_earliest_ns()};
        const char *store = buf_text(&place->text);
        char left[PATH_MAX];
        commit_store(&commit, store);
        if (commit.changed)
            paths_add(changed, place->path);
        if (commit.left_count) {
            buf_append_text(summary, "postern: left as the host has them, since it changed them "
                                     "during the run or git would run them: ");
            summary_append_paths(summary, layout, &commit.left, MAX_NAMED);
            buf_append_text(summary, commit.left_count > MAX_NAMED ? ", and more\n" : "\n");
        }
        if (!remove_if_empty(store)) {
            buf_append_text(summary, "postern: the command's versions wait in ");
            summary_append_path(summary, layout, set_aside(left, store));
            buf_append_text(summary, "\n");
        }
        if (strstr(path_name(path_parent(left, store)), SPARE_MARK))
            rmdir(left);
        buf_free(&commit.left);
    }
}
