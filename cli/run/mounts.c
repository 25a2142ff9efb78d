/*
 * The new root is put together in a tmpfs, the scratch, which is the working directory meanwhile.
 * An absolute path is thus the host's, and a relative one lies in the scratch. The scratch also
 * backs every mask, and in the end it is made read-only as a whole.
 *
 * Without privilege, a directory that has mounts beneath it cannot be the layer of an overlay. Such
 * a one is rebuilt from the entries that it has now, and each of those is covered by itself.
 */
#include "cli/run/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "cli/run/layer.h"
#include "cli/run/mount.h"
#include "sys/fdpass.h"
#include "sys/files.h"
#include "sys/log.h"

#define ROOT "root"

struct builder {
    struct layout *layout;
    struct place *place; /* the one that is being built */
    struct buf *overlays;
    unsigned scratch_count;
    bool warned;
};

static char *target_of(char out[PATH_MAX], const char *path)
{
    return path_join(out, ROOT, path + 1);
}

/* Makes a directory or an empty file in the scratch, or where `path` says. */
static int make_node(const char *path, mode_t mode)
{
    return S_ISDIR(mode) ? mkdir(path, mode & 07777) : mknod(path, S_IFREG | (mode & 0444), 0);
}

static int make_scratch(struct builder *builder, char out[PATH_MAX], mode_t mode)
{
    (void)snprintf(out, PATH_MAX, "%u", builder->scratch_count++);
    return make_node(out, mode) ? cannot("make a mask") : 0;
}

static mode_t mode_of(const char *path, mode_t otherwise)
{
    struct stat status;
    return lstat(path, &status) ? otherwise : status.st_mode;
}

/* Nothing has to be mounted for such a place, if it can be left out of its directory. */
static bool is_only_hidden(const struct builder *builder, const struct place *place)
{
    return place && place->kind == PLACE_HIDDEN && strcmp(place->path, "/run") != 0 &&
           !places_beneath(&builder->layout->places, place->path, NULL);
}

/*
 * Makes the way to a place within `base`, which stands for the host's directory `from`; then its
 * link, its mount point, or the whiteout that hides it. Where the host has no directory on the
 * way, the whiteout goes there.
 */
static void make_entry(const char *base, const char *from, struct place *place, bool whiteout)
{
    char host[PATH_MAX], path[PATH_MAX];
    const char *rest = path_join(host, "", place->path) + strlen(from);
    rest += *rest == '/';
    for (char *slash = strchr(rest, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mode_t mode = mode_of(host, 0);
        path_join(path, base, rest);
        if (whiteout && !S_ISDIR(mode)) {
            place->left_out = !mode && (mknod(path, S_IFCHR, 0) == 0 || errno == EEXIST);
            return;
        }
        make_node(path, S_ISDIR(mode) ? mode : S_IFDIR | 0755);
        *slash = '/';
    }
    path_join(path, base, rest);
    if (whiteout)
        place->left_out = mknod(path, S_IFCHR, 0) == 0;
    else if (place->kind != PLACE_LINK)
        make_node(path,
                  mode_of(place->path, (place->kind == PLACE_COPY ? S_IFREG : S_IFDIR) | 0755));
    else if (symlink(buf_text(&place->text), path))
        return; /* it is there already, or its directory is the host's */
}

/* The top layer of an overlay: mount points that the host lacks, and then the whiteouts. */
static int make_top_layer(struct builder *builder, char top[PATH_MAX], const char *path)
{
    const struct places *places = &builder->layout->places;
    int error = make_scratch(builder, top, mode_of(path, S_IFDIR));
    for (int whiteouts = 0; !error && whiteouts <= 1; whiteouts++) {
        for (const struct place *each = NULL; (each = places_beneath(places, path, each));) {
            if (places_above(places, each->path) == builder->place &&
                is_only_hidden(builder, each) == whiteouts &&
                (whiteouts || !mode_of(each->path, 0)))
                make_entry(top, path, (struct place *)each, whiteouts);
        }
    }
    return error;
}

static int add_overlay(struct builder *builder, const char *top, const char *lower,
                       const char *path, enum place_kind kind)
{
    char layer[PATH_MAX], target[PATH_MAX];
    bool writable = kind != PLACE_READ;
    int error = writable ? layer_prepare(layer, buf_text(&builder->place->text), path,
                                         mode_of(path, S_IRWXU))
                         : 0;
    if (!error)
        error = mount_overlay(top, lower, writable ? layer : NULL, target_of(target, path));
    if (!error)
        paths_add(builder->overlays, path);
    return error;
}

static int mount_private(struct builder *builder, const char *path)
{
    char layer[PATH_MAX], files[PATH_MAX], target[PATH_MAX];
    target_of(target, path);
    if (buf_size(&builder->place->text) &&
        layer_prepare(layer, buf_text(&builder->place->text), path, S_IRWXU) == 0)
        return mount_bind(path_join(files, layer, LAYER_FILES), target, MOUNT_WRITABLE);
    return mount_tmpfs(target, S_IRWXU);
}

static bool can_hold_sockets(const char *path)
{
    static const unsigned long without[] = {
        SQUASHFS_MAGIC,     EROFS_SUPER_MAGIC_V1, ISOFS_SUPER_MAGIC, MSDOS_SUPER_MAGIC,
        EXFAT_SUPER_MAGIC,  AUTOFS_SUPER_MAGIC,   PROC_SUPER_MAGIC,  SYSFS_MAGIC,
        CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC,  DEVPTS_SUPER_MAGIC};
    struct statfs filesystem = {0};
    int fd = path_open(path); /* unlike statfs(), this wakes no automounter */
    if (fd >= 0) {
        fstatfs(fd, &filesystem);
        close(fd);
    }
    for (size_t i = 0; i < COUNT_OF(without); i++)
        if ((unsigned long)filesystem.f_type == without[i])
            return false;
    return true;
}

/* As where overlays are stacked too deep. The directory's sockets are then masked one by one. */
static int do_without_overlay(struct builder *builder, const char *path, enum place_kind kind,
                              int error)
{
    char target[PATH_MAX];
    if (builder->place->is_private)
        log_msg("warning: cannot put an overlay on %s (%s), so the command sees none of your files "
                "there",
                path, strerror(-error));
    if (kind == PLACE_CACHE)
        return mount_private(builder, path);
    if (kind == PLACE_TEMP) {
        log_msg("cannot put an overlay on %s: %s; give the command the host's own with --write",
                path, strerror(-error));
        return error;
    }
    if (!builder->warned)
        log_msg("warning: cannot put an overlay on %s (%s), so a socket that the host makes there "
                "later is open until postern notices it",
                path, strerror(-error));
    builder->warned = true;
    places_each (place, &builder->layout->places)
        place->left_out &= !path_within(place->path, path);
    return mount_bind(path, target_of(target, path), MOUNT_READ_ONLY);
}

static int cover(struct builder *builder, const char *path, enum place_kind kind);

/* Puts into `copy` a link, or a mount point, for each entry. Lists those that need a mount. */
static void copy_entries(struct builder *builder, DIR *listing, const char *path, const char *copy,
                         struct buf *entries)
{
    for (const struct dirent *entry; (entry = listing_next(listing));) {
        char host[PATH_MAX], own[PATH_MAX], link[PATH_MAX] = "";
        path_join(host, path, entry->d_name);
        path_join(own, copy, entry->d_name);
        const struct place *place = places_get(&builder->layout->places, host);
        bool is_directory = entry->d_type == DT_DIR;
        if (is_only_hidden(builder, place))
            continue;
        if (entry->d_type == DT_LNK) {
            if (readlink(host, link, sizeof link - 1) < 0 || symlink(link, own))
                continue; /* it has gone since */
        } else if ((place || is_directory || entry->d_type == DT_REG) &&
                   make_node(own, is_directory ? S_IFDIR : S_IFREG) == 0 && !place) {
            paths_add(entries, host);
        }
    }
}

static int rebuild(struct builder *builder, const char *path, enum place_kind kind)
{
    char copy[PATH_MAX], target[PATH_MAX];
    int error = make_scratch(builder, copy, mode_of(path, S_IFDIR));
    if (error)
        return error;
    DIR *listing = opendir(path);
    if (!listing)
        return do_without_overlay(builder, path, kind, -errno);
    struct buf entries = {0};
    copy_entries(builder, listing, path, copy, &entries);
    if (kind == PLACE_READ) {
        error = mount_bind(copy, target_of(target, path), MOUNT_WRITABLE);
    } else if ((error = add_overlay(builder, NULL, copy, path, kind))) {
        buf_free(&entries);
        return do_without_overlay(builder, path, kind, error);
    }
    paths_each (entry, &entries) {
        const struct mount_entry *mount = mount_table_find(&builder->layout->mounts, entry);
        bool is_mount = mount && strcmp(mount->point, entry) == 0;
        if (!error)
            error = cover(builder, entry, is_mount || access(entry, W_OK) ? PLACE_READ : kind);
    }
    buf_free(&entries);
    return error;
}

/* Shows the host's `path` as a PLACE_READ, a PLACE_TEMP or a PLACE_CACHE. */
static int cover(struct builder *builder, const char *path, enum place_kind kind)
{
    char top[PATH_MAX], target[PATH_MAX];
    mode_t mode = mode_of(path, 0);
    target_of(target, path);
    if (S_ISREG(mode))
        return mount_bind(path, target, MOUNT_READ_ONLY);
    if (!S_ISDIR(mode) || access(path, X_OK))
        return 0; /* the command could not have entered it either */
    if (mount_table_has_beneath(&builder->layout->mounts, path))
        return rebuild(builder, path, kind);
    if (!can_hold_sockets(path))
        return mount_bind(path, target, MOUNT_READ_ONLY);
    /* A whiteout in /tmp would let the command write there, so a mask is used. */
    int error = kind == PLACE_TEMP ? 0 : make_top_layer(builder, top, path);
    if (error)
        return error;
    error = add_overlay(builder, kind == PLACE_TEMP ? NULL : top, path, path, kind);
    return error ? do_without_overlay(builder, path, kind, error) : 0;
}

static int mount_scratch(struct builder *builder, const char *target, mode_t mode,
                         const struct buf *text)
{
    char source[PATH_MAX];
    int error = make_scratch(builder, source, mode);
    if (!error && text && (errno = -file_replace(source, text, mode & 07777)))
        return cannot("copy %s", builder->place->path);
    return error ? error : mount_bind(source, target, MOUNT_WRITABLE);
}

static int hide(struct builder *builder, const char *target, mode_t mode)
{
    if (S_ISDIR(mode))
        return mount_scratch(builder, target, mode_of(builder->place->path, S_IFDIR | 0755), NULL);
    return mount_scratch(builder, target, builder->place->reads_empty ? S_IRUSR : 0, NULL);
}

/* Returns the mode of the place's mount point, or zero if it has none. */
static mode_t find_mount_point(struct builder *builder, const char *target)
{
    struct place *place = builder->place;
    const struct place *outer = places_above(&builder->layout->places, place->path);
    char base[PATH_MAX];
    bool is_host_own = outer->kind == PLACE_WRITE || outer->kind == PLACE_TEMP;
    if (is_only_hidden(builder, place)) {
        /* What has that name in a cache is the command's own: the host's is under a whiteout. */
        if (outer->kind == PLACE_CACHE ? place->origin == ORIGIN_DEFAULT : place->left_out)
            return 0;
    } else if (!mode_of(target, 0) && !is_host_own) {
        make_entry(target_of(base, outer->path), outer->path, place, false);
    }
    return mode_of(target, 0);
}

static int build_place(struct builder *builder)
{
    struct place *place = builder->place;
    char target[PATH_MAX];
    const char *path = place->path;
    mode_t mode = find_mount_point(builder, target_of(target, path));
    if (!mode)
        return place->origin == ORIGIN_USER && place->kind != PLACE_HIDDEN ? cannot("show %s", path)
                                                                           : 0;
    switch (place->kind) {
    case PLACE_READ:
    case PLACE_TEMP:
        return cover(builder, path, place->kind);
    case PLACE_CACHE:
        return buf_size(&place->text) && mode_of(path, 0) ? cover(builder, path, PLACE_CACHE)
                                                          : mount_private(builder, path);
    case PLACE_FROZEN:
        return rebuild(builder, path, PLACE_READ);
    case PLACE_WRITE:
        return mount_bind(path, target, MOUNT_WRITABLE);
    case PLACE_PROTECTED:
        return mount_bind(path, target, MOUNT_READ_ONLY);
    case PLACE_EXPOSED:
        return mount_bind(path, target, MOUNT_DEVICES);
    case PLACE_KERNEL:
        return kernel_files_mount(path, target);
    case PLACE_HIDDEN:
        return hide(builder, target, mode);
    case PLACE_PRIVATE:
        return mount_private(builder, path);
    case PLACE_RUNTIME:
        return mount_tmpfs(target, mode_of(path, S_IRWXU));
    case PLACE_COPY:
        return mount_scratch(builder, target, S_IRUSR | S_IWUSR, &place->text);
    default:
        return 0;
    }
}

/* The scratch goes on top of the host's root, which the process's own root does not follow. */
static int enter_scratch(void)
{
    int context = (int)syscall(__NR_fsopen, "tmpfs", FSOPEN_CLOEXEC), scratch = -1, error = 0;
    if (context < 0 || syscall(__NR_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) ||
        (scratch = (int)syscall(__NR_fsmount, context, FSMOUNT_CLOEXEC, 0)) < 0 ||
        syscall(__NR_move_mount, scratch, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) ||
        fchdir(scratch) || mkdir(ROOT, S_IRWXU))
        error = cannot("make the sandbox's root");
    fdpass_close((int[]){context, scratch}, 2);
    return error;
}

/* pivot_root(2) stacks the old root, with the scratch on top of it, over the new one. */
static int leave_host(void)
{
    if (chdir(ROOT) || syscall(SYS_pivot_root, ".", ".") || umount2(".", MNT_DETACH) ||
        umount2(".", MNT_DETACH) || chdir("/"))
        return cannot("enter the sandbox's root");
    return 0;
}

int mounts_build(struct layout *layout, struct buf *overlays)
{
    struct builder builder = {.layout = layout, .overlays = overlays};
    mode_t mask = umask(0);
    int error = enter_scratch();
    places_each (place, &layout->places) {
        builder.place = place;
        if (!error)
            error = build_place(&builder);
    }
    umask(mask);
    if (!error)
        error = leave_host();
    return error ? error : kernel_files_restrain_root();
}

int mounts_seal(const struct layout *layout)
{
    if (mount(NULL, "/", NULL, MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV, NULL))
        return cannot("make the sandbox's root read-only");
    return chdir(layout->cwd) ? cannot("enter %s", layout->cwd) : 0;
}
