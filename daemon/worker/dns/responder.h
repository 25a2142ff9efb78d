/* Between service.c, which decides, logs and answers, and the two transports that carry queries. */
#pragma once

#include <stdalign.h>

#include "wire/dns_query.h"
#include "worker/dns/answer_history.h"
#include "worker/dns/search.h"
#include "worker/dns/service.h"

struct dns_service {
    struct sandbox *sandbox;
    struct answer_history history;
    struct search search;
    struct list clients;
    size_t tcp_count, waiting_count;
};

/*
 * Both ends of a datagram. The socket may be bound to a wildcard address, and conntrack undoes the
 * redirect only for a response from the very address that the query was delivered to.
 */
struct datagram_path {
    union socket_address peer;
    socklen_t peer_size;
    size_t control_size;
    alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof(struct in6_pktinfo))];
};

/* A query, and where it came from. A plain value, which is copied if the query has to wait. */
struct dns_request {
    struct dns_client *client;
    struct owner *owner;           /* of the socket that sent it; may be NULL */
    const struct endpoint *server; /* TCP only: where it was aimed */
    struct datagram_path path;     /* UDP only */
    struct dns_query query;
};

/* A source of queries: a UDP socket, or one TCP connection. Its transport owns it. */
struct dns_client {
    struct list link;
    struct dns_service *service;
    struct list waiting; /* its requests that wait for the resolver */
    size_t waiting_count;
    void (*on_response)(struct dns_request *request, const struct dns_response *response);
    void (*stop_reading)(struct dns_client *client);
    void (*close)(struct dns_client *client); /* calls responder_remove() */
};

/* `client` has its functions set. Removing it cancels its waiting requests. */
void responder_add(struct dns_service *service, struct dns_client *client);
void responder_remove(struct dns_client *client);

/*
 * Reads `message` into `request->query`. Returns true if `response` is filled, which is then valid
 * until the next query. Otherwise it comes later through `on_response`, or never for what is no
 * query.
 */
bool responder_serve(struct dns_request *request, const uint8_t *message, size_t size,
                     struct dns_response *response);

/* Logs a refusal that concerns no one name. */
void responder_log_refusal(struct dns_service *service, const struct owner *owner,
                           enum reason reason, const char *detail);

/* service_udp.c. Takes `fd`. */
int dns_service_add_udp(struct dns_service *service, int fd);
