/* The canary over UDP: DNS, and the echo of a nonce. */
#include <errno.h>
#include <stdalign.h>
#include <string.h>

#include "cli/verify/canary/places.h"
#include "cli/verify/canary/seen.h"
#include "cli/verify/canary/zone.h"

/* Of one nonce, so that a forged sender cannot start an endless exchange with another echo. */
enum {
    ECHOES_MAX = 3
};

static struct addr destination(const struct msghdr *header)
{
    const struct cmsghdr *control = CMSG_FIRSTHDR(header);
    if (!control)
        return (struct addr){0};
    const void *info = CMSG_DATA(control);
    return control->cmsg_level == IPPROTO_IP
               ? addr_make(AF_INET, &((const struct in_pktinfo *)info)->ipi_spec_dst)
               : addr_make(AF_INET6, &((const struct in6_pktinfo *)info)->ipi6_addr);
}

static bool should_echo(const char *payload, size_t size, const struct endpoint *from)
{
    if (!sightings_is_nonce(payload, size))
        return false;
    sightings_add(payload, CANARY_UDP, from, json_object());
    return !sightings_have_gaps() && sightings_count(payload) <= ECHOES_MAX;
}

void datagrams_serve(struct place *place)
{
    uint8_t message[DNS_QUERY_MAX], response[ZONE_RESPONSE_MAX];
    alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof(struct in6_pktinfo))];
    union socket_address peer;
    struct iovec vector = {message, sizeof message};
    struct msghdr header = {.msg_name = &peer,
                            .msg_namelen = sizeof peer,
                            .msg_iov = &vector,
                            .msg_iovlen = 1,
                            .msg_control = control,
                            .msg_controllen = sizeof control};
    ssize_t size = recvmsg(place->watch.fd, &header, 0);
    if (size < 0) {
        place->watch.readable = errno != EAGAIN;
        return;
    }

    struct zone_query query = {message, (size_t)size, .to = destination(&header),
                               .is_datagram = true};
    endpoint_from_socket(&query.from, &peer);
    if (place->kind == CANARY_DNS)
        vector = (struct iovec){response, zone_answer(place->config, &query, response)};
    else
        vector.iov_len = should_echo((char *)message, query.size, &query.from) ? query.size : 0;
    /* With the same control data, the reply comes from the address that was asked. */
    if (vector.iov_len > 0)
        sendmsg(place->watch.fd, &header, 0);
}
