#include "worker/dns/service.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "worker/dns/responder.h"
#include "worker/dns/tcp.h"
#include "worker/dns/udp.h"

struct dns_service {
    struct responder responder;
    struct dns_tcp tcp;
    size_t udp_count;
    struct dns_udp udp[];
};

int dns_service_open(struct sandbox *sandbox, const int *sockets, size_t count)
{
    struct dns_service *service = calloc(1, sizeof *service + count * sizeof service->udp[0]);
    int error = service ? 0 : -ENOMEM;
    if (service) {
        responder_init(&service->responder, sandbox);
        dns_tcp_init(&service->tcp, &service->responder);
    }
    for (size_t i = 0; i < count; i++) {
        if (error < 0)
            close(sockets[i]);
        else
            error =
                dns_udp_open(&service->udp[service->udp_count++], &service->responder, sockets[i]);
    }
    sandbox->dns = service;
    if (error < 0)
        dns_service_close(sandbox);
    return error;
}

void dns_service_close(struct sandbox *sandbox)
{
    struct dns_service *service = sandbox->dns;
    if (!service)
        return;
    for (size_t i = 0; i < service->udp_count; i++)
        dns_udp_close(&service->udp[i]);
    dns_tcp_close(&service->tcp);
    responder_close(&service->responder);
    free(service);
    sandbox->dns = NULL;
}

void dns_service_accept(struct sandbox *sandbox, int fd, const struct endpoint *server,
                        struct owner *owner)
{
    if (sandbox->dns)
        dns_tcp_accept(&sandbox->dns->tcp, fd, server, owner);
    else
        close(fd);
}

bool dns_service_gave(const struct sandbox *sandbox, const char *host, const struct addr *address)
{
    return sandbox->dns && given_has(&sandbox->dns->responder.given, host, address);
}

const char *dns_service_next_host(const struct sandbox *sandbox, const struct addr *address,
                                  const void **cursor)
{
    return sandbox->dns ? given_next_host(&sandbox->dns->responder.given, address, cursor) : NULL;
}
