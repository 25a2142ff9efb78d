/*
 * The outer end of cli/verify/probe/probe.h. The sandbox could tamper with the probe, so what comes
 * back is bounded, and is workload text. After one failure of the channel, every call gives
 * -ENOLINK.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/buf.h"
#include "cli/verify/probe/probe.h"
#include "wire/addr.h"

/* A zeroed remote is stopped. */
struct remote {
    pid_t pid;
    int to, from;
    int errors;          /* the entering command's standard error; -1 once that has ended */
    bool mid_line;       /* of those */
    uint32_t timeout_ms; /* for each step on the network */
    bool broken;
};

/* Starts a probe through the command `enter`, or here if that is NULL. Says why it failed. */
int remote_start(struct remote *remote, char *const *enter, uint32_t timeout_ms);
void remote_stop(struct remote *remote);

int remote_identity(struct remote *remote, struct probe_identity *identity);
int remote_stat(struct remote *remote, const char *path, struct probe_stat *status);

/* These append. The first two give strings that each end with a NUL, for remote_next(). */
int remote_environment(struct remote *remote, struct buf *out);
int remote_list(struct remote *remote, const char *path, struct buf *out);
int remote_read(struct remote *remote, const char *path, size_t limit, struct buf *out);

/* The string after `previous`; the first if that is NULL, and NULL after the last. */
const char *remote_next(const struct buf *strings, const char *previous);

/* Returns a socket of the probe's. */
int remote_connect(struct remote *remote, int type, const struct endpoint *to);
int remote_send(struct remote *remote, int socket, const void *data, size_t size);

/* Replaces `out`. See PROBE_RECEIVE. */
int remote_receive(struct remote *remote, int socket, uint32_t timeout_ms, struct buf *out);

/* Whether a socket's error means that nothing came as far as any firewall. */
bool remote_is_unrouted(int error);

/* Whether a socket's error comes of a firewall or a route, and not of a want of resources. */
bool remote_is_barrier(int error);

/*
 * After -ECONNREFUSED for a datagram: whether that may be the word of the target itself. "Port
 * unreachable" is what a firewall says, and also what a host says that was reached.
 */
bool remote_refused_by(const struct buf *received, const struct endpoint *target);
void remote_close(struct remote *remote, int socket);

/* For deliver.c: whole transfers on the channel, and the time. */
int remote_put(struct remote *remote, const void *data, size_t size);
int remote_get(struct remote *remote, void *data, size_t size, uint64_t deadline_ms);
uint64_t remote_now_ms(void);

/* Shows some of what waits on `errors`, as text. Returns whether there was any. */
bool remote_relay_errors(struct remote *remote);
