/*
 * The world in which the targets session, relay and resolver run. Its sockets are memory and
 * its clock is a number, so a run reaches no network and repeats exactly.
 */
#pragma once

#include <nghttp2/nghttp2.h>

#include "sys/loop.h"
#include "tests/fuzz/fuzz.h"
#include "wire/addr.h"
#include "wire/http1.h"
#include "worker/sandbox/sandbox.h"

enum {
    LINKS_MAX = 16
};

/* Each host resolves to 203.0.113.N, with its number here. */
enum site {
    SITE_OTHER,
    SITE_OPEN,
    SITE_READ,
    SITE_ASK,
    SITE_CAPPED,
    SITE_COUNT
};

enum regime {
    REGIME_USUAL,
    REGIME_NARROW,
    REGIME_CLOSED,
    REGIME_COUNT
};

/* How the next dial, lookup or write to the log goes. */
enum outcome {
    OUTCOME_GOOD,
    OUTCOME_STALLED,
    OUTCOME_FAILED,
    OUTCOME_COUNT
};

/* What an origin makes of the bytes that reach it. */
struct witness {
    unsigned regimes; /* a bit for each under which the next bytes may have been allowed */
    bool opaque, may_switch;
    struct http1_parser parser;
    struct http_message request;
    bool judged;
    nghttp2_hd_inflater *inflater;
    struct buf fields;
};

/* One socket of the daemon's, and the far end of it. */
struct link {
    struct watch *watch;
    bool open, connected, shut;
    bool is_datagram, closes_gently;
    bool changed; /* the loop owes it an event */
    bool blocked; /* the daemon has more to send than was taken */
    enum site site;

    struct buf said; /* all that the far end ever sent */
    size_t read_size;
    bool ended;
    int error;
    struct buf heard; /* by the far end, and not yet examined */
    size_t room;      /* how much more it will take */
    struct witness witness;
};

extern struct world {
    uint64_t now_ms;
    uint16_t port;                /* the only one that may be dialled */
    struct link links[LINKS_MAX]; /* the first is the client's */
    size_t link_count;
    enum outcome dial, lookup, log;
    unsigned allocations_left; /* until one fails; zero for never */
    bool in_daemon;            /* only its allocations fail */
    bool hears_all;            /* or the first link keeps nothing of what it is sent */
    int connections, borrowed;
    size_t logged, witnessed, approved, asked; /* requests */
    size_t capped_bytes;
} world;

/* session_loop.c */

/* Runs until there is nothing to do at this time, which must be soon. */
void loop_settle(void);
void loop_pass_time(uint64_t ms);
bool loop_is_empty(void);

/* session_sockets.c */

/* Returns a descriptor, or -EMFILE. */
int link_open(void);

/* The far end sends (s), ends (e), resets (x), or takes only the square of the first byte (w). */
void link_act(struct link *link, int letter, struct reader argument);

/* Each must be closed. */
void links_free(void);

/* NULL for a real descriptor. */
struct link *link_of(int fd);

/* session_services.c; the resolver has its own. */

/* Completes the lookups and writes to the log that are not stalled. Returns whether there were any.
 */
bool services_advance(void);
bool services_are_idle(void);
extern const struct sandbox_names no_names;

/* session_witness.c */

extern const char *const regime_policies[REGIME_COUNT];
enum site site_of(const char *host);

/* Takes what the origin has heard, and aborts if any of it should not have left. */
void witness_examine(struct link *origin);
void witness_free(struct witness *witness);
