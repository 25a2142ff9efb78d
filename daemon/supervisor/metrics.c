#include "supervisor/metrics.h"

#include <errno.h>
#include <string.h>

#include "sys/log.h"
#include "sys/sockets.h"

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

int metrics_listen(const struct endpoint *address)
{
    struct endpoint local = *address;
    int fd = socket_listen(&local, (struct listen_options){SOCK_STREAM, .dual_stack = true});
    if (fd == -EAFNOSUPPORT && addr_equal(&address->addr, &(struct addr){.family = AF_INET6}))
        fd = socket_listen(&(struct endpoint){{.family = AF_INET}, address->port},
                           (struct listen_options){.type = SOCK_STREAM});
    char text[ENDPOINT_TEXT_SIZE];
    if (fd < 0)
        log_msg("cannot serve metrics on %s: %s", endpoint_format(address, text), strerror(-fd));
    return fd;
}
