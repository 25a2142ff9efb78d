#include "cli/run/caches.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/run/layer.h"

enum {
    MAX_RUNS_AT_ONCE = 1024,
    UNUSED_S = 30 * 24 * 60 * 60,
};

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

int caches_open(struct layout *layout, const char *directory)
{
    char caches[PATH_MAX], key[SHA256_HEX_SIZE], name[64], store[PATH_MAX];
    if (!directory || text_sha256(key, layout->project, strlen(layout->project)))
        return -ENOENT;
    mkdir(path_join(caches, directory, "caches"), S_IRWXU);
    int lock = -EBUSY;
    for (int slot = 0; lock == -EBUSY && slot < MAX_RUNS_AT_ONCE; slot++) {
        (void)snprintf(name, sizeof name, "%.16s-%d", key, slot);
        if (mkdir(path_join(store, caches, name), S_IRWXU) == 0)
            remove_unused(caches);
        lock = layer_lock_store(store);
    }
    if (lock < 0)
        return lock;
    futimens(lock, NULL);
    places_each (place, &layout->places)
        if (place->kind == PLACE_CACHE || place->kind == PLACE_PRIVATE)
            buf_append_text(&place->text, store);
    return lock;
}
