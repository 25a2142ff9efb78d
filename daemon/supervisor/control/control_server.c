/* The listeners of the control socket and of the beacon; see ipc/control_socket.h. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ipc/control_socket.h"
#include "supervisor/control/control_handlers.h"

struct control_server {
    struct supervisor *supervisor;
    int fd, beacon;
    uv_poll_t poll, beacon_poll;
    struct stat file;       /* the socket, as it was bound */
    struct state_dir spare; /* holds the socket once the state directory has lost it */
};

static const struct state_dir *dir_of(const struct control_server *server)
{
    return server->spare.path ? &server->spare : &server->supervisor->state_dir;
}

static int stat_socket(const struct control_server *server, struct stat *file)
{
    struct buf path = {0};
    buf_printf(&path, "%s/" STATE_CONTROL_NAME, dir_of(server)->path);
    int error = lstat(buf_text(&path), file) < 0 ? -errno : 0;
    buf_free(&path);
    return error;
}

/* Those who came during a stop have mostly left, and a kill may wait behind them. */
void control_server_accept(struct supervisor *supervisor)
{
    for (int i = 0; i <= SOMAXCONN; i++) {
        struct ucred peer;
        int fd = control_accept(supervisor->control->fd, &peer);
        if (fd < 0 || callers_add(supervisor, fd, peer))
            return;
    }
}

static void on_connection(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    control_server_accept(CONTAINER_OF(poll, struct control_server, poll)->supervisor);
}

/* Never to the old place: once that was removed, a workload may have made it anew. */
static void move_socket(struct control_server *server)
{
    struct state_dir spare;
    if (state_dir_open_temporary(&spare))
        return;
    int fd = control_listen(spare.fd);
    if (fd < 0) {
        state_dir_close(&spare);
        return;
    }
    state_dir_close(&server->spare);
    server->spare = spare;
    uv_poll_stop(&server->poll);
    dup3(fd, server->fd, O_CLOEXEC);
    close(fd);
    uv_poll_start(&server->poll, UV_READABLE, on_connection);
    (void)stat_socket(server, &server->file);
}

static void on_beacon(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct control_server *server = CONTAINER_OF(poll, struct control_server, beacon_poll);
    struct ucred peer;
    int fd = control_accept(server->beacon, &peer);
    if (fd < 0)
        return;
    struct stat file;
    if (stat_socket(server, &file) || file.st_dev != server->file.st_dev ||
        file.st_ino != server->file.st_ino)
        move_socket(server);
    requests_reply(fd, json_pack("{so}", "state_dir", message_string(dir_of(server)->path)));
}

int control_server_open(struct supervisor *supervisor)
{
    struct control_server *server = supervisor->control = malloc(sizeof *server);
    if (!server)
        return -ENOMEM;
    *server = (struct control_server){.supervisor = supervisor,
                                      .fd = control_listen(supervisor->state_dir.fd),
                                      .beacon = beacon_listen()};
    if (server->fd < 0 || server->beacon < 0)
        return MIN(server->fd, server->beacon);
    (void)stat_socket(server, &server->file);
    int error = supervisor_poll(supervisor, &server->poll, server->fd, on_connection);
    return error ? error
                 : supervisor_poll(supervisor, &server->beacon_poll, server->beacon, on_beacon);
}

int control_server_socket(const struct supervisor *supervisor)
{
    return supervisor->control->fd;
}

const char *control_server_dir(const struct supervisor *supervisor)
{
    return dir_of(supervisor->control)->path;
}

void control_server_close(struct supervisor *supervisor)
{
    struct control_server *server = supervisor->control;
    if (!server)
        return;
    if (server->beacon >= 0)
        close(server->beacon);
    if (server->fd >= 0) {
        unlinkat(dir_of(server)->fd, STATE_CONTROL_NAME, 0);
        close(server->fd);
    }
    state_dir_close(&server->spare);
    free(server);
}
