#include "cli/run/upkeep.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cli/run/mount.h"
#include "sys/statx.h"

enum {
    PLACES_AT_A_TIME = 256
};

struct context {
    int fd;
    bool read_only;
};

void upkeep_start(struct upkeep *upkeep)
{
    paths_each (overlay, &upkeep->overlays) {
        struct statvfs status;
        struct context context = {(int)syscall(__NR_fspick, AT_FDCWD, overlay, FSPICK_CLOEXEC),
                                  statvfs(overlay, &status) == 0 && (status.f_flag & ST_RDONLY)};
        buf_append(&upkeep->contexts, &context, sizeof context);
    }
}

/* An overlay remembers what it has looked up, and what it did not find. A remount forgets it. */
static void refresh_overlays(const struct upkeep *upkeep)
{
    const struct context *contexts = (const void *)buf_data(&upkeep->contexts);
    for (size_t i = 0; i < buf_size(&upkeep->contexts) / sizeof *contexts; i++) {
        if (contexts[i].read_only) /* or Linux 6.1 takes it for a request to write, and refuses */
            syscall(__NR_fsconfig, contexts[i].fd, FSCONFIG_SET_FLAG, "ro", NULL, 0);
        syscall(__NR_fsconfig, contexts[i].fd, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0);
    }
}

/* When the host replaces or removes one of its own files, the kernel drops the mounts on it. */
static void mount_again(const struct places *places, const struct place *place)
{
    enum place_kind outer = places_above(places, place->path)->kind;
    bool hides = place->kind == PLACE_FROZEN ||
                 (place->kind == PLACE_HIDDEN && place->origin != ORIGIN_SYSTEM &&
                  (outer != PLACE_CACHE || place->origin != ORIGIN_DEFAULT));
    if ((!hides && place->kind != PLACE_PROTECTED) ||
        statx_is_mount_root(place->path, AT_SYMLINK_NOFOLLOW) != 0)
        return;
    if (hides)
        mount_mask(place->path);
    else
        mount_bind(place->path, place->path, MOUNT_READ_ONLY);
}

void upkeep_hide(struct upkeep *upkeep, const char *path)
{
    struct layout *layout = upkeep->layout;
    if (*path == '/' && !path_within(layout->cwd, path))
        layout_add_default(layout, path, PLACE_HIDDEN, ORIGIN_POSTERN);
}

void upkeep_run(struct upkeep *upkeep)
{
    const struct places *places = &upkeep->layout->places;
    refresh_overlays(upkeep);
    socket_masks_update(upkeep->sockets, upkeep->layout, &upkeep->overlays);
    size_t index = 0, first = upkeep->next_place;
    places_each (place, places) {
        if (index >= first && index < first + PLACES_AT_A_TIME)
            mount_again(places, place);
        index++;
    }
    upkeep->next_place = first + PLACES_AT_A_TIME < index ? first + PLACES_AT_A_TIME : 0;
}
