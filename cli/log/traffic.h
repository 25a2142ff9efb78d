/* What a log says was let out and denied, gathered for `learn`. No I/O, and bounded in memory. */
#pragma once

#include "base/map.h"
#include "cli/log/chain.h"
#include "cli/log/filter.h"
#include "policy/verdict.h"
#include "wire/name.h"

enum {
    TRAFFIC_TARGETS_MAX = 10000
};

/* One protocol's traffic to a target. */
struct usage {
    uint64_t connections, requests;
    uint64_t silent;    /* connections that ended without a byte either way */
    uint64_t unsettled; /* plain TCP so far, but a later record could show that it is not */
    uint64_t omitted;   /* requests that `methods` lacks */
    bool unread;        /* postern did not read some connection's requests */
    bool irregular;     /* no `methods` could let some request pass */
    bool paths_vary;    /* one cannot be spelt, or looks as if it would be another the next time */
    bool credential;    /* postern added one */
    json_t *methods;    /* from each method to an object whose keys are its paths */
    json_t *refused;    /* its keys are the methods of the requests that were denied */
};

/* Compared as bytes. */
struct target_key {
    char name[NAME_SIZE]; /* canonical, or an address */
    uint16_t port;        /* zero for what is known of the name as a whole */
};

struct traffic_target {
    struct map_node node;
    struct target_key key;
    bool is_address;
    struct usage usage[PROTOCOL_UDP + 1];
    json_t *upstreams; /* its keys are the addresses that were dialled */
    bool non_public;   /* one of them is */
    bool upstreams_cut;
    size_t path_count;

    /* With port zero. */
    uint64_t lookups;
    bool reached, denied;
};

/* The latest record, which the next one may yet show to be false. */
struct pending {
    json_t *record;
    char hash[SHA256_HEX_SIZE];
    bool doubted; /* it does not follow from the one before */
};

/* Set `filter` and zero the rest. */
struct traffic {
    struct filter filter;
    struct map targets;
    json_t *denials; /* from a printable description to a count */
    json_t *unnamed; /* from each live TCP connection's number to its target's name */
    size_t path_bytes;
    struct chain chain;
    struct pending pending;
    uint64_t records, observed;
    uint64_t folded, dropped, unreadable, denials_unlisted, altered; /* the gaps */
    bool refusals_folded; /* requests were denied, and the log does not say which */
};

/* -E2BIG means more than TRAFFIC_TARGETS_MAX targets. */
int traffic_add(struct traffic *traffic, const struct line *line);
int traffic_finish(struct traffic *traffic); /* once, after the last line */
struct traffic_target *traffic_find(const struct traffic *traffic, const char *name, uint16_t port);
void traffic_free(struct traffic *traffic);
