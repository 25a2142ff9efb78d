#include "cli/run/layout.h"

#include <errno.h>
#include <linux/magic.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "cli/run/project.h"
#include "cli/run/temp_dirs.h"
#include "supervisor/write_log.h"
#include "sys/log.h"

static const char *const kernel_directories[] = {"/proc", "/sys", "/dev"};

static void resolve_home(char out[PATH_MAX], const char *home)
{
    if (!home || *home != '/' || !realpath(home, out) || access(out, X_OK))
        *out = '\0';
}

int layout_begin(struct layout *layout, bool offline)
{
    *layout = (struct layout){.offline = offline, .began_ns = write_log_latest_ns()};
    const struct passwd *account = getpwuid(geteuid());
    resolve_home(layout->account_home, account ? account->pw_dir : NULL);
    resolve_home(layout->home, getenv("HOME") ? getenv("HOME") : layout->account_home);
    /* As after `sudo -u`: no relative path would have worked there. */
    if (access(".", X_OK))
        strcpy(layout->cwd, "/");
    else if (!getcwd(layout->cwd, sizeof layout->cwd) || access(layout->cwd, X_OK))
        return cannot("reach the working directory by its path");
    errno = -mount_table_read(&layout->mounts);
    if (errno)
        return cannot("list the mounts");
    places_add(&layout->places, "/", PLACE_READ, ORIGIN_SYSTEM);
    for (size_t i = 0; i < COUNT_OF(kernel_directories); i++)
        if (access(kernel_directories[i], F_OK) == 0)
            places_add(&layout->places, kernel_directories[i], PLACE_KERNEL, ORIGIN_SYSTEM);
    return layout->places.array.failed ? cannot("list the command's files") : 0;
}

bool layout_holds_home(const struct layout *layout, const char *path)
{
    return strcmp(path, "/") == 0 || (*layout->home && path_within(layout->home, path)) ||
           (*layout->account_home && path_within(layout->account_home, path));
}

/* Whether the user chose where the command may write or read, at or above this path. */
static bool is_given(const struct layout *layout, const char *path, enum place_kind kind)
{
    const struct place *place = places_at(&layout->places, path);
    return place->origin == ORIGIN_USER && place->kind == kind;
}

/* Pipes and devices hold nothing to protect. */
int layout_add_own(struct layout *layout, const char *path, enum own_file what)
{
    char real[PATH_MAX];
    struct stat status;
    if (!path || !realpath(path, real) || stat(real, &status) ||
        !(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)))
        return 0;
    /* A mount protects one name of a file, and a hard link is another. */
    if (S_ISREG(status.st_mode) && status.st_nlink > 1 && !layout->offline &&
        (what != OWN_POLICY || status.st_uid == geteuid() || access(real, W_OK) == 0)) {
        log_msg("%s has another hard link, through which the command could reach it; use a copy",
                path);
        return -EMLINK;
    }
    paths_add(&layout->guarded, path);
    struct place *place = NULL;
    if (what == OWN_POLICY)
        paths_add(&layout->policy_files, real);
    else
        place = places_add(&layout->places, real, PLACE_HIDDEN, ORIGIN_POSTERN);
    if (place) /* so that a project with a log in it can still be archived or committed */
        place->reads_empty = what == OWN_STATE;
    return 0;
}

static int refuse_own(const struct layout *layout, const char *label, const char *real)
{
    places_each (place, &layout->places) {
        if (place->origin == ORIGIN_POSTERN && path_within(real, place->path)) {
            log_msg(
                "%s %s is within %s, which holds postern's state, a log or a credential, and is "
                "always hidden",
                label, real, place->path);
            return -EACCES;
        }
    }
    return 0;
}

static const char *find_objection(const struct layout *layout, const char *real,
                                  enum place_kind kind)
{
    const struct place *same = places_get(&layout->places, real);
    if (kind == PLACE_WRITE && paths_have(&layout->policy_files, real))
        return "is part of the policy, which the command must not change";
    if (strcmp(real, "/") == 0 || (same && same->kind == PLACE_KERNEL))
        return "is too wide: name what the command needs in it";
    if (kind != PLACE_HIDDEN && (path_within(real, "/proc") || path_within(real, "/sys")))
        return "belongs to the kernel, and would let the command out";
    if (same && same->kind != kind)
        return "is also named by another flag or key, which contradicts this";
    if (kind == PLACE_HIDDEN && strcmp(real, layout->cwd) == 0)
        return "is the working directory";
    return NULL;
}

int layout_add_given(struct layout *layout, const char *label, const char *path,
                     enum place_kind kind)
{
    char expanded[PATH_MAX], absolute[PATH_MAX], real[PATH_MAX];
    path_join(absolute, layout->cwd, path_expand(expanded, path, layout->home));
    if (layout->offline ? !path_resolve(real, absolute) : !realpath(absolute, real)) {
        log_msg("%s %s: %s", label, path, strerror(errno));
        return -ENOENT;
    }
    if (kind == PLACE_HIDDEN && places_at(&layout->places, real)->origin == ORIGIN_POSTERN)
        return 0;
    if (refuse_own(layout, label, real))
        return -EACCES;
    const char *objection = find_objection(layout, real, kind);
    if (objection) {
        log_msg("%s %s %s", label, path, objection);
        return -EINVAL;
    }
    places_add(&layout->places, real, kind, ORIGIN_USER);
    paths_add(kind == PLACE_HIDDEN ? &layout->guarded : &layout->kept, absolute);
    return 0;
}

struct place *layout_add_default(struct layout *layout, const char *path, enum place_kind kind,
                                 enum place_origin origin)
{
    char real[PATH_MAX];
    if (!path || !path_resolve(real, path))
        return NULL;
    const struct place *outer = places_at(&layout->places, real);
    if (outer->kind == PLACE_HIDDEN &&
        (kind == PLACE_HIDDEN || outer->origin == ORIGIN_USER || outer->origin == ORIGIN_POSTERN))
        return NULL;
    return places_add(&layout->places, real, kind, origin);
}

static void add_temp(struct layout *layout, const char *path)
{
    char real[PATH_MAX], store[PATH_MAX];
    if (!path || *path != '/' || !realpath(path, real) || access(real, W_OK | X_OK))
        return;
    places_add(&layout->places, temp_dirs_store(store, real), PLACE_HIDDEN, ORIGIN_POSTERN);
    if (is_given(layout, real, PLACE_WRITE))
        return;
    /* As in a container. An overlay cannot keep its changes on another. */
    struct statfs filesystem;
    bool is_overlay = statfs(real, &filesystem) == 0 && filesystem.f_type == OVERLAYFS_SUPER_MAGIC;
    struct place *place =
        layout_add_default(layout, real, is_overlay ? PLACE_WRITE : PLACE_TEMP, ORIGIN_DEFAULT);
    if (place)
        buf_append_text(&place->text, store);
    if (place && is_overlay && !layout->offline)
        log_msg("warning: %s is on an overlay, so a socket that the host makes there later is open "
                "until postern notices it; mount a tmpfs there",
                real);
}

static void add_shared_directories(struct layout *layout)
{
    add_temp(layout, "/tmp");
    add_temp(layout, "/var/tmp");
    add_temp(layout, "/dev/shm");
    /* Either may lie in /tmp. */
    const char *homes[] = {layout->home, layout->account_home};
    for (size_t i = 0; i < COUNT_OF(homes); i++)
        if (*homes[i] && !is_given(layout, homes[i], PLACE_WRITE))
            layout_add_default(layout, homes[i], PLACE_READ, ORIGIN_SYSTEM);
}

/* Where the directory has an owner that the sandbox cannot name, as in /tmp/user/1000, only a
 * place of its own makes it writable. */
static void add_tmpdir(struct layout *layout)
{
    char real[PATH_MAX];
    const char *path = getenv("TMPDIR");
    if (!path || !realpath(path, real) || layout_holds_home(layout, real) ||
        places_get(&layout->places, real))
        return;
    enum place_kind outer = places_at(&layout->places, real)->kind;
    if (outer == PLACE_READ || outer == PLACE_TEMP)
        add_temp(layout, path);
}

static int add_working_directory(struct layout *layout)
{
    struct places *places = &layout->places;
    const char *cwd = path_join(layout->project, "", layout->cwd);
    if (refuse_own(layout, "the working directory", cwd))
        return -EACCES;
    if (layout_holds_home(layout, cwd) || places_at(places, cwd)->kind == PLACE_KERNEL)
        return 0;
    if (!is_given(layout, cwd, PLACE_READ))
        places_add(places, cwd, PLACE_WRITE, ORIGIN_DEFAULT);

    struct repository repository;
    if (!project_find_repository(&repository, cwd) || layout_holds_home(layout, repository.top) ||
        layout_holds_home(layout, repository.common) || places_at(places, cwd)->kind != PLACE_WRITE)
        return 0;
    path_join(layout->project, "", repository.top);
    /* Not through an overlay, since git looks for no repository on another file system. */
    if (places_at(places, repository.top)->kind != PLACE_WRITE)
        layout_add_default(layout, repository.top, PLACE_PROTECTED, ORIGIN_SYSTEM);
    if (places_at(places, repository.common)->kind != PLACE_WRITE &&
        !is_given(layout, repository.common, PLACE_READ))
        layout_add_default(layout, repository.common, PLACE_WRITE, ORIGIN_DEFAULT);
    return 0;
}

static void protect_policy(struct layout *layout)
{
    paths_each (path, &layout->policy_files) {
        enum place_kind outer = places_at(&layout->places, path)->kind;
        if (outer == PLACE_WRITE || outer == PLACE_TEMP)
            places_add(&layout->places, path, PLACE_PROTECTED, ORIGIN_POSTERN);
    }
}

/* A file system can be mounted twice, as a home directory or a whole disk often is. */
static void hide_aliases(struct layout *layout)
{
    struct buf aliases = {0};
    places_each (place, &layout->places)
        if ((place->kind == PLACE_HIDDEN && place->origin != ORIGIN_SYSTEM) ||
            place->kind == PLACE_PRIVATE || place->kind == PLACE_FROZEN)
            mount_table_list_aliases(&layout->mounts, place->path, &aliases);
    paths_each (alias, &aliases)
        if (!path_within(layout->cwd, alias))
            layout_add_default(layout, alias, PLACE_HIDDEN, ORIGIN_SYSTEM);
    layout->places.array.failed |= aliases.failed;
    buf_free(&aliases);
}

static int keep_link(void *context, const char *entry, const struct stat *status,
                     const char *target)
{
    (void)status;
    struct places *places = context;
    const struct place *outer = places_at(places, entry);
    if (!target || outer->origin == ORIGIN_POSTERN ||
        (outer->kind != PLACE_HIDDEN && outer->kind != PLACE_RUNTIME))
        return 0;
    struct place *link = places_add(places, entry, PLACE_LINK, ORIGIN_SYSTEM);
    if (link)
        buf_append_text(&link->text, target);
    return 0;
}

/* The kernel refuses to rename or remove a mount point. An overlay cannot rename a directory. */
static int pin_entry(void *context, const char *entry, const struct stat *status,
                     const char *target)
{
    (void)status;
    struct places *places = context;
    enum place_kind outer = places_at(places, entry)->kind;
    if (outer == PLACE_WRITE || (target && outer == PLACE_TEMP))
        places_add(places, entry, target ? PLACE_PROTECTED : PLACE_WRITE, ORIGIN_SYSTEM);
    return 0;
}

/* Pins are kept few, because rename() and link() cannot cross one. */
static void pin_ways(struct layout *layout)
{
    places_each (place, &layout->places)
        if (place->kind != PLACE_WRITE && !place->movable &&
            places_above(&layout->places, place->path)->kind == PLACE_WRITE &&
            access(place->path, F_OK) == 0)
            paths_add(&layout->guarded, place->path);
    paths_each (path, &layout->guarded)
        path_walk(path, pin_entry, &layout->places);
}

/* Every step sees the places of those before it, and a path keeps the first place that it gets. */
int layout_finish(struct layout *layout, const struct policy *policy)
{
    add_shared_directories(layout);
    host_sockets_add_places(layout);
    int error = add_working_directory(layout);
    if (error)
        return error;
    add_tmpdir(layout);
    home_add_places(layout);
    protect_policy(layout);
    if ((error = private_add_places(layout, policy)) ||
        (error = credentials_add_places(layout, policy)))
        return error;
    project_add_places(layout);
    hide_aliases(layout);
    paths_each (path, &layout->kept)
        path_walk(path, keep_link, &layout->places);
    pin_ways(layout);

    bool failed = layout->places.array.failed || layout->projects.failed ||
                  layout->policy_files.failed || layout->guarded.failed;
    places_each (place, &layout->places)
        failed |= place->text.failed;
    errno = ENOMEM;
    if (failed)
        return cannot("list the command's files");
    if (places_at(&layout->places, layout->cwd)->kind != PLACE_HIDDEN || layout->offline)
        return 0;
    log_msg("the working directory %s is hidden from the command; start elsewhere, or give it back "
            "with --read or --write",
            layout->cwd);
    return -ENOENT;
}

void layout_free(struct layout *layout)
{
    places_free(&layout->places);
    mount_table_free(&layout->mounts);
    buf_free(&layout->projects);
    buf_free(&layout->policy_files);
    buf_free(&layout->guarded);
    buf_free(&layout->kept);
    buf_free(&layout->kept_variables);
}
