/*
 * --watch. Files are looked up again by their paths, which follows every way of changing one: an
 * edit, a rename, a swap of links anywhere above it.
 *
 * The beginning of a policy can be valid, and wider than the whole. So what was read counts only if
 * each of its files was the same for a second before, is the same after, and has no writer.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "supervisor/reload.h"

enum {
    TICK_MS = 250,
    SETTLE_TICKS = 4,
    RETRY_TICKS = 20, /* after a failure, which may lie elsewhere: a credential that is late */
};

static struct file_watch {
    struct supervisor *supervisor;
    struct timeout tick;
    struct buf paths, state;
    uint64_t quiet_ticks;
} files;

static const char *next_path(const struct buf *paths, const char *path)
{
    const char *first = (const char *)buf_data(paths);
    path = path ? path + strlen(path) + 1 : first;
    return path < first + buf_size(paths) ? path : NULL;
}

static void note_file(struct buf *state, const char *path)
{
    struct stat status = {0};
    (void)stat(path, &status);
    uint64_t facts[] = {status.st_dev, status.st_ino, (uint64_t)status.st_size,
                        (uint64_t)status.st_ctim.tv_sec, (uint64_t)status.st_ctim.tv_nsec};
    buf_append_text(state, path);
    buf_append(state, facts, sizeof facts);
}

static void note_directory(struct buf *state, const char *path)
{
    DIR *listing = path ? opendir(path) : NULL;
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (policies_is_named(entry->d_name))
            buf_append_text(state, entry->d_name);
    closedir(listing);
}

/* Looks again, and starts the wait anew if anything differs. */
static bool has_changed(struct supervisor *supervisor)
{
    struct file_watch *watch = &files;
    struct buf state = {0};
    note_directory(&state, supervisor->config.policy_dir);
    for (const char *path = NULL; (path = next_path(&watch->paths, path));)
        note_file(&state, path);
    bool changed = buf_size(&state) != buf_size(&watch->state) ||
                   memcmp(buf_data(&state), buf_data(&watch->state), buf_size(&state)) != 0;
    buf_free(&watch->state);
    watch->state = state;
    if (changed)
        watch->quiet_ticks = 0;
    return changed;
}

/* A read lease is refused while anyone has the file open for writing. Only its owner can ask. */
static bool has_writer(const char *path)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return false;
    /* A writer that comes meanwhile raises this signal, which is ignored, in place of SIGIO. */
    bool busy =
        fcntl(fd, F_SETSIG, SIGURG) == 0 && fcntl(fd, F_SETLEASE, F_RDLCK) < 0 && errno == EAGAIN;
    close(fd);
    return busy;
}

static bool is_settled(struct supervisor *supervisor, struct reload *reload)
{
    struct file_watch *watch = &files;
    buf_free(&watch->paths);
    watch->paths = reload->paths;
    reload->paths = (struct buf){0};
    for (const char *path = NULL; (path = next_path(&watch->paths, path));)
        if (has_writer(path))
            watch->quiet_ticks = 0;
    return !has_changed(supervisor) && watch->quiet_ticks > 0;
}

static bool is_worth_applying(struct supervisor *supervisor, struct reload *reload)
{
    if (reload->error)
        return strcmp(buf_text(&reload->cause), buf_text(&supervisor->reload_error)) != 0;
    return buf_size(&supervisor->reload_error) || !reload_is_in_force(reload);
}

static void on_tick(struct timeout *timer)
{
    struct supervisor *supervisor = files.supervisor;
    timeout_start(timer, TICK_MS, on_tick);
    if (has_changed(supervisor))
        return;
    uint64_t ticks = ++files.quiet_ticks;
    bool failed =
        buf_size(&supervisor->reload_error) || json_object_size(supervisor->policy_faults);
    if (ticks != SETTLE_TICKS && !(failed && ticks % RETRY_TICKS == 0))
        return;
    struct reload reload;
    reload_read(&reload, supervisor);
    if (is_settled(supervisor, &reload) && is_worth_applying(supervisor, &reload))
        json_decref(reload_apply(&reload, json_pack("{ss ss}", "action", "reload", "by", "watch")));
    reload_free(&reload);
}

void watch_files_start(struct supervisor *supervisor)
{
    /* The first reading only finds out which files there are. */
    files.quiet_ticks = SETTLE_TICKS - 1;
    files.supervisor = supervisor;
    timeout_start(&files.tick, 0, on_tick);
}

void watch_files_stop(void)
{
    timeout_stop(&files.tick);
    buf_free(&files.paths);
    buf_free(&files.state);
}
