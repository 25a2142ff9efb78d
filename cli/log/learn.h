/*
 * From a log to a policy, with no I/O and in bounded memory. traffic.c gathers what was let out and
 * denied, and learn.c turns that into rules.
 */
#pragma once

#include "base/map.h"
#include "cli/log/chain.h"
#include "cli/log/record.h"
#include "policy/verdict.h"
#include "wire/body.h"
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
    bool paths_vary;    /* some path cannot be written as a pattern, or looks generated */
    bool credential;    /* postern added one */
    json_t *methods;    /* from each method to an object whose keys are its paths */
    json_t *bodies;     /* see learn_bodies.c */
    json_t *refused;    /* from the method of each denied request to whether `json` denied one */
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
    bool non_public;   /* one of them is not a public address */
    bool guarded;      /* the address guard denied what observe mode would have allowed */
    bool upstreams_cut;
    size_t path_count;

    /* With port zero. */
    uint64_t lookups;
    bool reached, denied;
};

/* The latest record. It is counted later, since the next one's `prev` may show it to be edited. */
struct pending {
    json_t *record;
    char hash[SHA256_HEX_SIZE];
    bool unlinked; /* its `prev` is not the hash of the record before it */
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

/* In learn_bodies.c. The second returns false for a record that says nothing of a body. */
enum body_kind learn_body_kind(const json_t *record); /* BODY_JSON if it names no other */
bool learn_note_body(struct usage *usage, const json_t *record, const char *path);
json_t *learn_body_rules(const struct usage *usage); /* the keys of each, but for its host's */

/* Its keys, sorted, so that the same work gives the same policy in whatever order it ran. */
json_t *learn_keys_of(json_t *object);

/*
 * Returns the report that docs/learn.md describes, or NULL without memory. Its strings are
 * printable ASCII. Call it once, after traffic_finish().
 */
json_t *learn_report(struct traffic *traffic);

/* Appends the report as a policy file. */
void learn_write(struct buf *out, const json_t *report);

/* Parses a policy's text as `check` would, and explains a failure in `error`. */
int learn_validate(const char *text, struct buf *error);
