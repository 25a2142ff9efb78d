/*
 * A place from which probes are sent: the sandbox, or the machine outside it. Each call here is a
 * request to the probe process there; see probe/probe.h. The sandbox could tamper with the probe,
 * so what comes back is bounded, and is workload text. After one failure of the pipes to it, every
 * call gives -ENOLINK.
 */
#pragma once

#include <openssl/ssl.h>
#include <sys/types.h>

#include "base/buf.h"
#include "cli/verify/probe/probe.h"
#include "sys/loop.h"
#include "wire/addr.h"

enum {
    SITE_RESOLVERS_MAX = 3 /* as in the C library */
};

/* A zeroed site is closed. */
struct site {
    pid_t pid;
    int to, from;
    int errors;          /* the entering command's standard error; -1 once that has ended */
    bool mid_line;       /* the last line from `errors` has not ended */
    uint32_t timeout_ms; /* for each step on the network */
    bool broken;

    /* What the site's own clients would use. */
    struct buf environment; /* for paths_each() */
    struct buf resolv_conf, hosts;
    struct endpoint resolvers[SITE_RESOLVERS_MAX];
    size_t resolver_count;
    SSL_CTX *tls; /* made at first use */
};

/*
 * Starts a probe through the command `enter`, or here if that is NULL. Says why it failed. Close
 * the site either way.
 */
int site_open(struct site *site, char *const *enter, uint32_t timeout_ms);
void site_close(struct site *site);

/* NULL if it is not set. */
const char *site_variable(const struct site *site, const char *name);

/* A client's context with the roots that are trusted there; NULL if memory ran out. */
SSL_CTX *site_tls(struct site *site);

int site_identity(struct site *site, struct probe_identity *identity);
int site_stat(struct site *site, const char *path, struct probe_stat *status);

/* These append: a directory's names, for paths_each(), or the start of a file. */
int site_list(struct site *site, const char *path, struct buf *out);
int site_read(struct site *site, const char *path, size_t limit, struct buf *out);

/* Returns a socket of the probe's. */
int site_connect(struct site *site, int type, const struct endpoint *to);
int site_send(struct site *site, int socket, const void *data, size_t size);
void site_disconnect(struct site *site, int socket);

/* Replaces `out`. See PROBE_RECEIVE. */
int site_receive(struct site *site, int socket, uint32_t timeout_ms, struct buf *out);

/* Whether a socket's error means that no packet left, for want of a route. */
bool site_is_unrouted(int error);

/* Whether a socket's error comes from a firewall or a route, and not from a lack of resources. */
bool site_is_blocked(int error);

/*
 * After -ECONNREFUSED for a datagram: whether the ICMP error may have come from the target itself.
 * A firewall sends "port unreachable", but so does a host that was reached.
 */
bool site_refused_by(const struct buf *received, const struct endpoint *target);

/* Between site.c and deliver.c, which starts and stops the probe process. */
int deliver_start(struct site *site, char *const *enter);
void deliver_stop(struct site *site);
int site_write_all(struct site *site, const void *data, size_t size);
int site_read_all(struct site *site, void *data, size_t size, uint64_t deadline_ms);
bool site_relay_errors(struct site *site); /* shows some as text; false if none were waiting */
