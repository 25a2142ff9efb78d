/*
 * A mount needs something to be mounted on, and in a writable directory that must be the host's.
 * So a private directory is made there, and stays. A file with `text` is made for the time of the
 * run, and each run that is mounted on it holds a shared lock, since removing it ends the mounts.
 */
#include "cli/run/private.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "cli/run/agents.h"
#include "cli/run/layer.h"
#include "cli/run/project.h"
#include "supervisor/write_log.h"
#include "sys/files.h"
#include "sys/log.h"

static bool holds_text(const char *path, const char *text)
{
    struct buf contents = {0};
    bool same = file_read_regular(path, strlen(text), &contents) == 0 &&
                strcmp(buf_text(&contents), text) == 0;
    buf_free(&contents);
    return same;
}

static bool is_in_project(const struct layout *layout, const char *path)
{
    const struct place *outer = places_above(&layout->places, path);
    return outer->kind == PLACE_WRITE && !layout_holds_home(layout, outer->path);
}

static int find_project_link(void *layout, const char *entry, const struct stat *status,
                             const char *target)
{
    (void)status;
    return target && is_in_project(layout, entry) ? -ELOOP : 0;
}

static bool has_shared_entries(const char *directory)
{
    bool found = false;
    DIR *listing = opendir(directory);
    for (const struct dirent *entry; (entry = listing_next(listing));)
        found |= !project_is_personal(entry->d_name);
    return found;
}

/* It opens nothing that is hidden or protected, and gives way to a flag for the same path. */
static int add_directory(struct layout *layout, const struct access *entry, const char *path,
                         const char *real)
{
    enum place_kind outer = places_at(&layout->places, real)->kind;
    bool is_linked = path_walk(path, find_project_link, layout) == -ELOOP;
    bool is_tools = project_is_tool_file(path_name(path));
    /* These stay read-only, or git in the sandbox and git outside would see different files. */
    if (is_linked ? is_tools && outer != PLACE_TEMP && access(real, F_OK) == 0
                  : is_tools && is_in_project(layout, path) && has_shared_entries(real))
        return 0;
    if (is_linked && !places_get(&layout->places, real)) {
        log_msg(
            "%s: files.private %s leads through a link in the project; remove the link, or give "
            "its target with --read",
            entry->source, entry->value);
        return -ELOOP;
    }
    struct stat status;
    bool is_file = stat(real, &status) == 0 && !S_ISDIR(status.st_mode);
    if (is_file && places_at(&layout->places, real)->kind == PLACE_WRITE) {
        places_add(&layout->places, real, PLACE_PROTECTED, ORIGIN_DEFAULT);
        return 0;
    }
    if (is_file || layout_holds_home(layout, real)) {
        log_msg("%s: files.private %s %s", entry->source, entry->value,
                is_file ? "is not a directory" : "is too wide: name what the command needs in it");
        return -EINVAL;
    }
    struct place *place = outer == PLACE_READ || outer == PLACE_WRITE || outer == PLACE_TEMP
                              ? places_add(&layout->places, real, PLACE_CACHE, ORIGIN_DEFAULT)
                              : NULL;
    if (place)
        place->is_private = true;
    return 0;
}

static void add_text(struct layout *layout, const struct access *entry, const char *real)
{
    struct place *place = places_get(&layout->places, real);
    bool is_writable = places_at(&layout->places, real)->kind == PLACE_WRITE;
    if (place && (place->kind != PLACE_HIDDEN || place->origin != ORIGIN_DEFAULT))
        return;
    if (!place && (access(real, F_OK) || (is_writable && holds_text(real, entry->text))))
        place = layout_add_default(layout, real, PLACE_COPY, ORIGIN_SYSTEM);
    if (!place)
        return;
    place->kind = PLACE_COPY;
    place->origin = ORIGIN_SYSTEM;
    place->holds_place = is_writable;
    buf_append_text(&place->text, entry->text);
}

int private_add_places(struct layout *layout, const struct policy *policy)
{
    int error = 0;
    for (enum access_kind kind = ACCESS_PRIVATE; kind <= ACCESS_TEXT; kind++) {
        const struct access *entry;
        for (size_t i = 0; !error && (entry = policy_access(policy, i)); i++) {
            char expanded[PATH_MAX], path[PATH_MAX], real[PATH_MAX];
            if (entry->kind != kind)
                continue;
            path_join(path, layout->cwd, agents_expand(expanded, entry->value, layout->home));
            if (!path_resolve(real, path))
                return cannot("find %s, of %s", entry->value, entry->source);
            paths_add(&layout->guarded, path);
            if (kind == ACCESS_PRIVATE)
                error = add_directory(layout, entry, path, real);
            else
                add_text(layout, entry, real);
        }
    }
    return error;
}

/* Another run may remove the file between the open and the lock. */
static int hold_place(struct place *place)
{
    for (;;) {
        struct stat status;
        int fd = open(place->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (fd >= 0 && write(fd, buf_data(&place->text), buf_size(&place->text)) < 0)
            unlink(place->path);
        if (fd < 0 && errno == EEXIST)
            fd = open(place->path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (fd < 0 || flock(fd, LOCK_SH) || fstat(fd, &status) || status.st_nlink > 0)
            return fd;
        close(fd);
    }
}

static int make_mount_point(const struct layout *layout, struct place *place, struct buf *locks)
{
    bool is_writable = places_above(&layout->places, place->path)->kind == PLACE_WRITE;
    int lock = -1;
    if (place->holds_place && (lock = hold_place(place)) >= 0)
        buf_append(locks, &lock, sizeof lock);
    else if (place->is_private && (is_writable || path_within(place->path, layout->home)))
        mkdir(place->path, is_writable ? 0777 : S_IRWXU);
    else if (!place->holds_place)
        return 0;
    /* What postern may not make there, the command may not either. */
    if (!is_writable || errno == EACCES || errno == EROFS || access(place->path, F_OK) == 0)
        return 0;
    return cannot("keep the command from making %s", place->path);
}

/* Of two personal settings in the project, the newer is used. */
static void drop_older(const char *directory, const char *files)
{
    DIR *listing = opendir(files);
    for (const struct dirent *entry; (entry = listing_next(listing));) {
        char host[PATH_MAX], own[PATH_MAX];
        struct stat outside, inside;
        if (project_is_personal(entry->d_name) &&
            lstat(path_join(host, directory, entry->d_name), &outside) == 0 &&
            lstat(path_join(own, files, entry->d_name), &inside) == 0 &&
            write_log_time(&outside) > write_log_time(&inside))
            unlink(own);
    }
}

int private_open(struct layout *layout, const struct policy *policy, const char *directory,
                 struct buf *locks)
{
    bool any = false;
    places_each (place, &layout->places) {
        any |= place->is_private;
        if (make_mount_point(layout, place, locks))
            return -EIO;
    }
    int lock = any ? layer_open_store(layout, directory, true) : -1;
    if (lock < 0) {
        if (any)
            log_msg("warning: there is no place to keep private files, so they end with the run");
        return 0;
    }
    buf_append(locks, &lock, sizeof lock);
    places_each (place, &layout->places) {
        char layer[PATH_MAX], files[PATH_MAX];
        if (!place->is_private ||
            layer_prepare(layer, buf_text(&place->text), place->path, S_IRWXU))
            continue;
        agents_refresh(layout, policy, place->path, path_join(files, layer, LAYER_FILES));
        drop_older(place->path, files);
    }
    return 0;
}

void private_close(const struct layout *layout)
{
    places_each (place, &layout->places) {
        int fd = place->holds_place
                     ? open(place->path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
                     : -1;
        if (fd < 0)
            continue;
        if (flock(fd, LOCK_EX | LOCK_NB) == 0 && holds_text(place->path, buf_text(&place->text)))
            unlink(place->path);
        close(fd);
    }
}
