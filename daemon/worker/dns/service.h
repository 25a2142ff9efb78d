/* The DNS server that a sandbox talks to, and its history of the addresses that it gave out. */
#pragma once

#include "worker/owner/owner.h"
#include "worker/sandbox/sandbox.h"

/* Sets sandbox->dns. Takes the UDP descriptors: bound, non-blocking, at most one a family. */
int dns_service_open(struct sandbox *sandbox, const int *sockets, size_t count);

/* Takes the file that keeps the history for later workers. */
void dns_service_keep_answers(struct sandbox *sandbox, int fd);

/* Leaves new queries to another worker, and answers those that it has. */
void dns_service_stop_listening(struct sandbox *sandbox);

/* Does nothing to a sandbox that has no service. Its connections must be closed. */
void dns_service_close(struct sandbox *sandbox);

/* Takes an accepted, non-blocking TCP connection that was aimed at port 53 of `server`. */
void dns_service_accept(struct sandbox *sandbox, int fd, const struct endpoint *server,
                        struct owner *owner);

/*
 * Whether this sandbox was ever given `address` for `host`, within the history's bound. Here and
 * below, what the hosts file lists counts as given, since a client reads that without asking.
 */
bool dns_service_gave(const struct sandbox *sandbox, const char *host, const struct addr *address);

/*
 * The hosts for which this sandbox was given `address`, most recent first, one for each call, and
 * then NULL. `*cursor` starts as NULL. The results are valid until control returns to the loop.
 */
const char *dns_service_next_host(const struct sandbox *sandbox, const struct addr *address,
                                  const void **cursor);

/* Notes that the sandbox has `address` for `host`, which may cut connections to that address. */
int dns_service_give(struct sandbox *sandbox, const char *host, const struct addr *address);

/* Gives the sandbox a reserved address for `host`, as an answer would. */
int dns_service_reserve(struct sandbox *sandbox, const char *host, struct addr *address);

/*
 * If `name`, an SNI or a Host, is short for a name that this sandbox was given the destination's
 * address for, replaces it with that full name and returns true (short_name.c).
 */
bool dns_service_expand(const struct sandbox *sandbox, char name[NAME_SIZE],
                        const struct endpoint *destination, enum protocol protocol);
