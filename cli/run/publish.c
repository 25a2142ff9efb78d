#include "cli/run/publish.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/run/failure.h"
#include "cli/run/network.h"
#include "helpers/publisher.h"
#include "sys/log.h"
#include "sys/loopback.h"
#include "sys/privilege.h"
#include "sys/sockets.h"

int publish_parse(struct published_port *port, const char *text)
{
    const char *colon = strchr(text, ':');
    const char *inside = colon ? colon + 1 : text;
    if (port_parse(&port->host, text, strcspn(text, ":")) == 0 &&
        port_parse(&port->inside, inside, strlen(inside)) == 0)
        return 0;
    struct buf shown = {0};
    text_escape(&shown, text, strlen(text));
    log_msg("--publish %s: expected PORT or HOSTPORT:PORT, each from 1 to 65535", buf_text(&shown));
    buf_free(&shown);
    return -EINVAL;
}

static int listen_at(const struct endpoint *local)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(local, &address);
    int fd = socket(local->addr.family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        socket_tune(fd) == 0 && bind(fd, &address.any, size) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    int error = -errno;
    close(fd);
    return error;
}

/* Returns the listener, or -EAFNOSUPPORT, unsaid, for IPv6 on a host that has none. */
static int open_port(struct published_port port, int family)
{
    struct endpoint local = {loopback_address(family), port.host};
    int fd = listen_at(&local);
    if (fd >= 0)
        return fd;
    if (family == AF_INET6 && (fd == -EAFNOSUPPORT || fd == -EADDRNOTAVAIL))
        return -EAFNOSUPPORT;
    char text[ENDPOINT_TEXT_SIZE];
    log_msg("cannot publish on %s: %s", endpoint_format(&local, text), strerror(-fd));
    return -EINVAL;
}

/* The publisher's whole life. Its exit closes what a failure leaves open. */
static int serve(const struct published_port *ports, size_t count, int inside, int channel,
                 pid_t parent)
{
    static const int families[] = {AF_INET, AF_INET6};
    size_t room = count * COUNT_OF(families), opened = 0;
    struct inbound_port *listeners = calloc(room, sizeof(*listeners));
    int *kept = calloc(room + 1, sizeof(*kept));
    int error = listeners && kept ? 0 : -ENOMEM;
    if (error)
        cannot("publish the ports");
    for (size_t i = 0; !error && i < room; i++) {
        struct published_port port = ports[i / COUNT_OF(families)];
        int family = families[i % COUNT_OF(families)];
        int fd = open_port(port, family);
        if (fd >= 0) {
            kept[opened] = fd;
            listeners[opened++] =
                (struct inbound_port){fd, {loopback_address(family), port.inside}};
        } else if (fd != -EAFNOSUPPORT) {
            error = fd;
        }
    }
    if (!error && network_join(inside))
        error = cannot("join the sandbox's network to publish its ports");
    if (!error) {
        kept[opened] = channel;
        error = privilege_drop(&(struct confinement){
            .role = ROLE_PUBLISHER, .supervisor = parent, .fds = kept, .fd_count = opened + 1});
    }
    if (!error)
        error = inbound_serve(listeners, opened, channel);
    free(kept);
    free(listeners);
    return error;
}

int publish_start(struct publisher *publisher, const struct published_port *ports, size_t count,
                  int inside)
{
    int ends[2];
    if (count == 0)
        return 0;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return cannot("make a channel to the publisher");
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0)
        _exit(serve(ports, count, inside, ends[1], parent) ? EXIT_FAILURE : EXIT_SUCCESS);
    int error = pid < 0 ? cannot("start the publisher") : 0;
    close(ends[1]);
    if (error) {
        close(ends[0]);
        return error;
    }
    *publisher = (struct publisher){pid, ends[0]};
    char ready;
    return TEMP_FAILURE_RETRY(read(ends[0], &ready, 1)) == 1 ? 0 : -ECHILD;
}

void publish_stop(struct publisher *publisher)
{
    if (!publisher->pid)
        return;
    int status = 0;
    close(publisher->channel);
    TEMP_FAILURE_RETRY(waitpid(publisher->pid, &status, 0));
    if (WIFSIGNALED(status))
        log_msg("the publisher died of SIG%s", sigabbrev_np(WTERMSIG(status)));
    *publisher = (struct publisher){0};
}
