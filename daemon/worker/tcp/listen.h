/* A sandbox's TCP listeners and the connections that they accept. */
#pragma once

#include "worker/tcp/conn.h"

/* Sets sandbox->tcp. Takes the listeners: non-blocking, tuned, and at most one a family. */
int tcp_open(struct sandbox *sandbox, const int *listeners, size_t count,
             const struct conn_handler *http);

/* Leaves new connections to another worker. */
void tcp_stop_listening(struct sandbox *sandbox);

/* Cuts and logs every connection. */
void tcp_cut(struct sandbox *sandbox);

/* Cuts them too. Does nothing unless tcp_open() succeeded. */
void tcp_close(struct sandbox *sandbox);

/*
 * After `sandbox->policy` has been replaced. By the time it returns, what the new policy forbids is
 * cut, and no request waits for approval.
 */
void tcp_recheck(struct sandbox *sandbox);

/* Cuts what is past its `duration`. */
void tcp_expire(struct sandbox *sandbox);

/* Adds the sandbox's. It first accepts the connections that wait, so that they count too. */
void tcp_count_uploads(struct sandbox *sandbox, struct uploads *uploads);

size_t tcp_connection_count(const struct sandbox *sandbox);

/* For conn.c: a connection came or went. */
void tcp_count(struct sandbox *sandbox, int change);
