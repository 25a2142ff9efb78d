/*
 * Proof that an upstream forwards questions back into postern.
 *
 * A question that returns looks just like a workload asking twice, so it proves nothing. A probe
 * asks the upstream for a name with 128 random bits. No workload can guess that name, so if it
 * arrives as a query, the upstream sent it. The finding ends one attempt and is held against no
 * other name: a stub may well answer some names itself.
 *
 * Docker's resolver is probed over TCP, where the kernel says at which server a redirected question
 * was aimed. Only Docker can hold that resolver's port, so the server is one that Docker would ask.
 */
#pragma once

#include <stdbool.h>

#include "audit/audit.h"
#include "base/map.h"
#include "sys/loop.h"
#include "worker/dns/exchange.h"

/* Zeroed at first. */
struct probe {
    struct map_node node;
    struct timeout delay;
    struct audit_wait wait;
    struct dns_exchange exchange;
    struct audit_record record;
    char host[64]; /* empty unless the probe is in the table */
    void (*on_loop)(struct probe *probe);
};

/*
 * Probes `record->upstream` unless stopped soon. The question is logged as `record`, whose strings
 * must outlive the probe. `on_loop` is called at most once, and never before this returns.
 */
void probe_start(struct probe *probe, const struct audit_record *record,
                 void (*on_loop)(struct probe *probe));
void probe_stop(struct probe *probe);

/* Whether a query for `host` is one of postern's probes, come back. */
bool probe_returned(const char *host);

/* A query for `host` was aimed at `server`. */
void probe_note_server(const char *host, const struct endpoint *server);

/* The server that `upstream` was seen to forward to; NULL if none is known. */
const struct endpoint *probe_server_behind(const struct endpoint *upstream);
