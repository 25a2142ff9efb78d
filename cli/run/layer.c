#include "cli/run/layer.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"
#include "sys/path.h"

enum {
    NAME_DIGITS = 16,
    MAX_RUNS_AT_ONCE = 1024,
    UNUSED_S = 30 * 24 * 60 * 60,
};

char *layer_path(char layer[PATH_MAX], const char *store, const char *directory)
{
    char name[SHA256_HEX_SIZE];
    *layer = '\0';
    if (text_sha256(name, directory, strlen(directory)))
        return layer;
    name[NAME_DIGITS] = '\0';
    return path_join(layer, store, name);
}

int layer_prepare(char layer[PATH_MAX], const char *store, const char *directory, mode_t mode)
{
    char path[PATH_MAX];
    if (!*layer_path(layer, store, directory))
        return -ENOMEM;
    /* A volatile overlay leaves a mark that forbids another mount. */
    if (mkdir(layer, S_IRWXU))
        layer_remove(AT_FDCWD, path_join(path, layer, LAYER_WORK "/work"), NULL, NULL);
    if ((mkdir(path_join(path, layer, LAYER_FILES), mode & 07777) && errno != EEXIST) ||
        (mkdir(path_join(path, layer, LAYER_WORK), S_IRWXU) && errno != EEXIST) ||
        (symlink(directory, path_join(path, layer, LAYER_PATH)) && errno != EEXIST))
        return -errno;
    return 0;
}

int layer_lock_store(const char *store)
{
    int fd = open(store, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) == 0)
        return fd < 0 ? -errno : fd;
    close(fd);
    return -EBUSY;
}

static bool remove_at_depth(int directory, const char *name, layer_filter *keep,
                            const void *context, int depth)
{
    struct stat status;
    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW))
        return errno == ENOENT;
    /* With all that it holds, which looks old if the directory was only moved here. */
    if (keep && keep(context, &status))
        return false;
    if (!S_ISDIR(status.st_mode))
        return unlinkat(directory, name, 0) == 0;
    if ((status.st_mode & S_IRWXU) != S_IRWXU &&
        fchmodat(directory, name, status.st_mode | S_IRWXU, AT_SYMLINK_NOFOLLOW))
        return false;
    int fd = depth < LAYER_MAX_DEPTH
                 ? openat(directory, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
                 : -1;
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    for (const struct dirent *entry; (entry = listing_next(listing));)
        remove_at_depth(fd, entry->d_name, keep, context, depth + 1);
    return unlinkat(directory, name, AT_REMOVEDIR) == 0;
}

bool layer_remove(int directory, const char *name, layer_filter *keep, const void *context)
{
    return remove_at_depth(directory, name, keep, context, 0);
}

static void remove_unused(const char *caches)
{
    DIR *listing = opendir(caches);
    for (const struct dirent *entry; (entry = listing_next(listing));) {
        char store[PATH_MAX];
        struct stat status;
        if (lstat(path_join(store, caches, entry->d_name), &status) ||
            status.st_mtime > time(NULL) - UNUSED_S)
            continue;
        int lock = layer_lock_store(store);
        if (lock < 0)
            continue;
        layer_remove(AT_FDCWD, store, NULL, NULL);
        close(lock);
    }
}

int layer_open_store(struct layout *layout, const char *directory, bool is_private)
{
    char caches[PATH_MAX], key[SHA256_HEX_SIZE], name[64], store[PATH_MAX];
    if (!directory || text_sha256(key, layout->project, strlen(layout->project)))
        return -ENOENT;
    mkdir(path_join(caches, directory, is_private ? "private" : "caches"), S_IRWXU);
    int lock = -EBUSY;
    for (int slot = 0; lock == -EBUSY && slot < MAX_RUNS_AT_ONCE; slot++) {
        (void)snprintf(name, sizeof name, "%.16s-%d", key, slot);
        if (mkdir(path_join(store, caches, name), S_IRWXU) == 0 && !is_private)
            remove_unused(caches);
        lock = layer_lock_store(store);
    }
    if (lock < 0)
        return lock;
    futimens(lock, NULL);
    places_each (place, &layout->places)
        if ((place->kind == PLACE_CACHE || place->kind == PLACE_PRIVATE) &&
            place->is_private == is_private)
            buf_append_text(&place->text, store);
    return lock;
}
