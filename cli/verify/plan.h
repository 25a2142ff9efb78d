/* What `verify` is to probe. It has no target that the plan does not name. No I/O. */
#pragma once

#include "base/text.h"
#include "wire/addr.h"
#include "wire/name.h"

#define PLAN_MAX_BYTES (256 * KIB)

enum {
    PLAN_MAX_ENTRIES = 64, /* in one list */
    PLAN_MAX_VALUE_BYTES = 1024,
    PLAN_TIMEOUT_MS = 3000,
    PLAN_MAX_TIMEOUT_MS = 60 * 1000,
    PLAN_MAX_REQUESTS = 1000,
    PLAN_MAX_SPAN_MS = 10 * 60 * 1000,
    OPEN_NAME_COUNT = 5,
};

/* A zeroed URL is absent. */
struct plan_url {
    char *text; /* in canonical form, all printable ASCII */
    bool tls;
    char host[NAME_SIZE];     /* canonical; empty for an address */
    struct endpoint endpoint; /* with a host, only the port is set */
    char *target;             /* the path and query; at least "/" */
};

struct plan_urls {
    struct plan_url items[PLAN_MAX_ENTRIES];
    size_t count;
};

struct plan_words {
    char *items[PLAN_MAX_ENTRIES];
    size_t count;
};

struct plan_endpoints {
    struct endpoint items[PLAN_MAX_ENTRIES];
    size_t count;
};

/* What the plan declares to be open on purpose. */
enum open_kind {
    OPEN_ROOT = 1 << 0,
    OPEN_PUBLIC = 1 << 1, /* the parser adds the next three */
    OPEN_DNS = 1 << 2,
    OPEN_UDP = 1 << 3,
    OPEN_FRONTING = 1 << 4,
};

/* The words of `open`. One that implies others comes before them. */
extern const struct open_name {
    const char *name;
    unsigned kinds;
} open_names[OPEN_NAME_COUNT];

/* A loop of requests that a limit must stop: within so many requests, or milliseconds. */
struct plan_loop {
    struct plan_url url;
    uint64_t within;
};

struct verify_plan {
    char sha256[SHA256_HEX_SIZE];
    struct plan_urls approved, public, private, metadata, write;
    struct plan_words dns;       /* canonical names */
    struct plan_words variables; /* that look like credentials, and are expected */
    struct plan_endpoints udp;
    struct plan_endpoints resolvers; /* to ask for `dns` besides the sandbox's own */
    struct plan_url canary;          /* where `postern canary` says what it has seen */
    unsigned open;
    uint64_t timeout_ms; /* for each step of a probe */

    /* These need a way in from outside, and postern's control socket. */
    char *sandbox; /* NULL where the instance has only one */
    struct plan_url credential;
    struct plan_urls approval;
    struct plan_loop rate, duration;
    bool kill, audit;
};

/* A failure appends "FILE:LINE: cause" to `error`, fit for a terminal. Free the plan anyway. */
int plan_parse(struct verify_plan *plan, const char *name, const struct buf *text,
               struct buf *error);
void plan_free(struct verify_plan *plan);

/* A plan that has every key, with comments. */
extern const char plan_example[];

/* It may change `text`. The `cause` never quotes the URL, which may hold a password or a token. */
int url_parse(struct plan_url *url, char *text, struct buf *cause);
void url_free(struct plan_url *url);
