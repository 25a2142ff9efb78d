#include "supervisor/metrics.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "sys/log.h"

int metrics_parse_address(struct endpoint *address, const char *text)
{
    static const char localhost[] = "localhost:";
    const char *port = strrchr(text, ':');
    *address = (struct endpoint){.addr = {.family = AF_INET6}};
    bool local = strncmp(text, localhost, strlen(localhost)) == 0;
    if (local)
        address->addr = (struct addr){AF_INET, {127, 0, 0, 1}};
    int error = local || port == text ? port_parse(&address->port, port + 1, strlen(port + 1))
                                      : endpoint_parse(address, text, 0);
    if (error)
        log_msg("--metrics takes ADDR:PORT or :PORT, such as 127.0.0.1:9400");
    return error;
}

static int listen_on(const struct endpoint *address)
{
    union socket_address name;
    socklen_t size = endpoint_to_socket(address, &name);
    int fd = socket(address->addr.family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    if (address->addr.family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, &name.any, size) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    int error = -errno;
    close(fd);
    return error;
}

int metrics_listen(const struct endpoint *address)
{
    int fd = listen_on(address);
    if (fd == -EAFNOSUPPORT && addr_equal(&address->addr, &(struct addr){.family = AF_INET6}))
        fd = listen_on(&(struct endpoint){{.family = AF_INET}, address->port});
    char text[ENDPOINT_TEXT_SIZE];
    if (fd < 0)
        log_msg("cannot serve metrics on %s: %s", endpoint_format(address, text), strerror(-fd));
    return fd;
}
