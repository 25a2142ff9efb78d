/*
 * Gets one reply from whichever upstream resolver will give it. If an upstream fails, the next is
 * asked at once. If it is silent for 0.7 s, the next is asked as well, and a late reply still
 * counts.
 */
#pragma once

#include "audit/audit.h"
#include "sys/loop.h"
#include "wire/dns_upstream.h"
#include "wire/resolv_conf.h"

/* Copies the servers, and returns whether they changed. */
bool upstream_set_servers(const struct resolv_conf *conf);

/* Zeroed at first. The owner keeps the deadline. */
struct upstream_query {
    const struct dns_question *question; /* NULL while stopped */
    struct list attempts;
    struct timeout retry;
    size_t first, turn; /* turn N goes to upstream `first` + N, in a circle */
    uint32_t ruled_out; /* a bit for each upstream */
    bool looped;        /* an upstream was ruled out for forwarding back into postern */
    void (*on_reply)(struct upstream_query *query, const struct dns_reply *reply);
};

/*
 * `question` must outlive the query. `on_reply` is called once, perhaps before this returns, with
 * the query stopped. Its reply is as in transport.h, or NULL if every upstream failed.
 */
void upstream_start(struct upstream_query *query, const struct dns_question *question,
                    void (*on_reply)(struct upstream_query *query, const struct dns_reply *reply));
void upstream_stop(struct upstream_query *query);

/*
 * The same question has come in again, perhaps from an upstream on this machine, whose addresses
 * are `own`. Each such upstream gets a loop check, which is logged as `record`. The record's
 * strings must outlive the query.
 */
void upstream_suspect_loop(struct upstream_query *query, struct addr_list own,
                           const struct audit_record *record);

/*
 * Whether a query for `host` is a loop check that has come back. `server` is where it was
 * aimed, or NULL if that is unknown.
 */
bool upstream_take_loop_check(const char *host, const struct endpoint *server);
