/* The control socket's listener. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "control/socket.h"
#include "supervisor/requests.h"

struct control_server {
    struct supervisor *supervisor;
    int fd;
    uv_poll_t poll;
};

void control_server_accept(struct supervisor *supervisor)
{
    struct ucred peer;
    int fd = control_accept(supervisor->control->fd, &peer);
    if (fd >= 0)
        callers_add(supervisor, fd, peer);
}

static void on_connection(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    control_server_accept(CONTAINER_OF(poll, struct control_server, poll)->supervisor);
}

int control_server_open(struct supervisor *supervisor)
{
    struct control_server *server = supervisor->control = calloc(1, sizeof *server);
    if (!server)
        return -ENOMEM;
    server->supervisor = supervisor;
    server->fd = control_listen(supervisor->state_dir.fd);
    if (server->fd < 0)
        return server->fd;
    return supervisor_poll(supervisor, &server->poll, server->fd, on_connection);
}

int control_server_socket(const struct supervisor *supervisor)
{
    return supervisor->control->fd;
}

void control_server_close(struct supervisor *supervisor)
{
    struct control_server *server = supervisor->control;
    if (server && server->fd >= 0) {
        unlinkat(supervisor->state_dir.fd, STATE_CONTROL_NAME, 0);
        close(server->fd);
    }
    free(server);
}
