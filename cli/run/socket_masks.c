#include "cli/run/socket_masks.h"

#include <errno.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "cli/run/mount.h"
#include "sys/log.h"
#include "sys/netlink.h"
#include "sys/path.h"
#include "sys/state_dir.h"

enum {
    MAX_DEPTH = 64
};

struct host_socket {
    uint32_t id, uid;
    struct unix_diag_vfs file;
    char name[128]; /* as it was given to bind() */
};

struct update {
    struct socket_masks *masks;
    const struct layout *layout;
    const struct buf *overlays;
    struct buf seen;
    int error;
};

void socket_masks_open(struct socket_masks *masks, int diag)
{
    *masks = (struct socket_masks){.diag = diag < 0 ? NULL : mnl_socket_fdopen(diag)};
}

static bool needs_masks(const struct update *update, const char *directory)
{
    const struct place *place = places_at(&update->layout->places, directory);
    paths_each (overlay, update->overlays)
        if (path_within(directory, overlay) && path_within(overlay, place->path))
            return false;
    return place->kind != PLACE_EXPOSED && place->kind != PLACE_HIDDEN &&
           place->kind != PLACE_RUNTIME && place->kind != PLACE_PRIVATE;
}

/* Finds the socket by its inode, since a socket is often renamed after bind(), as ssh's are. */
static bool mask_in(struct update *update, const char *directory, uint32_t inode, int depth)
{
    bool found = false;
    DIR *listing = needs_masks(update, directory) ? opendir(directory) : NULL;
    for (const struct dirent *entry; (entry = listing_next(listing));) {
        char path[PATH_MAX];
        struct stat status;
        if (entry->d_type == DT_DIR && depth > 0 && !found) {
            found = mask_in(update, path_join(path, directory, entry->d_name), inode, depth - 1);
        } else if (entry->d_type == DT_SOCK && (uint32_t)entry->d_ino == inode) {
            found = true;
            if (lstat(path_join(path, directory, entry->d_name), &status) == 0 &&
                S_ISSOCK(status.st_mode) && needs_masks(update, path) && mount_mask(path) &&
                access(path, F_OK) == 0)
                update->error = -EPERM;
        }
    }
    return found;
}

/* The kernel does not say what a relative name was relative to, so the places are searched. */
static void search_for(struct update *update, const struct host_socket *socket)
{
    dev_t device = makedev(socket->file.udiag_vfs_dev >> 20, socket->file.udiag_vfs_dev & 0xfffff);
    const struct place *searched = NULL;
    places_each (place, &update->layout->places) {
        const struct mount_entry *mount = mount_table_find(&update->layout->mounts, place->path);
        if ((place->kind != PLACE_WRITE && place->kind != PLACE_PROTECTED) ||
            (mount && mount->device != device) ||
            (searched && path_within(place->path, searched->path)))
            continue;
        searched = place;
        if (mask_in(update, place->path, socket->file.udiag_vfs_ino, MAX_DEPTH))
            return;
    }
}

static bool has_id(const struct buf *ids, uint32_t id)
{
    const uint32_t *each = (const void *)buf_data(ids);
    for (size_t i = 0; i < buf_size(ids) / sizeof id; i++)
        if (each[i] == id)
            return true;
    return false;
}

/* A new socket is looked for twice, in case it was renamed just after the first look. */
static void mask_socket(struct update *update, const struct host_socket *socket)
{
    char parent[PATH_MAX], real[PATH_MAX];
    buf_append(&update->seen, &socket->id, sizeof socket->id);
    if (has_id(&update->masks->before_last, socket->id))
        return;
    if (*socket->name == '/' && !path_within(socket->name, "/proc")) {
        if (realpath(path_parent(parent, socket->name), real))
            mask_in(update, real, socket->file.udiag_vfs_ino, 0);
    } else if (socket->uid == geteuid() && !has_id(&update->masks->last, socket->id) &&
               !(*socket->name == '/' &&
                 strcmp(path_name(socket->name), STATE_CONTROL_NAME) == 0)) {
        search_for(update, socket);
    }
}

static int on_attribute(const struct nlattr *attribute, void *context)
{
    struct host_socket *socket = context;
    const void *data = mnl_attr_get_payload(attribute);
    size_t size = mnl_attr_get_payload_len(attribute);
    if (mnl_attr_get_type(attribute) == UNIX_DIAG_NAME && size < sizeof socket->name)
        memcpy(socket->name, data, size);
    else if (mnl_attr_get_type(attribute) == UNIX_DIAG_VFS && size == sizeof socket->file)
        memcpy(&socket->file, data, size);
    else if (mnl_attr_get_type(attribute) == UNIX_DIAG_UID && size == sizeof socket->uid)
        socket->uid = mnl_attr_get_u32(attribute);
    return MNL_CB_OK;
}

/* A stream that was accepted has its listener's name, and takes no connection itself. */
static int on_socket(const struct nlmsghdr *header, void *context)
{
    const struct unix_diag_msg *message = mnl_nlmsg_get_payload(header);
    struct host_socket socket = {.id = message->udiag_ino};
    mnl_attr_parse(header, sizeof *message, on_attribute, &socket);
    if (socket.file.udiag_vfs_ino &&
        (message->udiag_type == SOCK_DGRAM || message->udiag_state != TCP_ESTABLISHED))
        mask_socket(context, &socket);
    return MNL_CB_OK;
}

int socket_masks_update(struct socket_masks *masks, const struct layout *layout,
                        const struct buf *overlays)
{
    struct unix_diag_req all = {.sdiag_family = AF_UNIX,
                                .udiag_states = UINT32_MAX,
                                .udiag_show = UDIAG_SHOW_NAME | UDIAG_SHOW_VFS | UDIAG_SHOW_UID};
    struct netlink_buffer buffer;
    struct nlmsghdr *request =
        netlink_begin(&buffer, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &all, sizeof all);
    struct update update = {.masks = masks, .layout = layout, .overlays = overlays};
    if (!masks->diag || netlink_request(masks->diag, request, on_socket, &update) < 0)
        log_msg(
            "warning: without the kernel's unix_diag, a socket that the host makes in the project "
            "later, or has deep within it, is not masked");
    buf_free(&masks->before_last);
    masks->before_last = masks->last;
    masks->last = update.seen;
    return update.error;
}
