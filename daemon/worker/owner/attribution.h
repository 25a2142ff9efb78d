/*
 * How the worker learns who sent something. Under `daemon` it looks the socket up itself, at once.
 * Under `run` it asks the finder, and the traffic waits a bounded time for the answer. An owner
 * only ever goes into the log and into advice: no verdict depends on one.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#include "worker/owner/diag.h"
#include "worker/owner/owner.h"
#include "worker/sandbox/sandbox.h"

/* Each question to the finder (helpers/finder.c) gets one answer, in order, on a SEQPACKET pair. */
struct finder_question {
    uint64_t asked_ns; /* uv_hrtime(), and different for each */
    struct flow flow;
};

struct finder_answer {
    uint64_t asked_ns;
    bool found;
    uint32_t uid, pid;
    struct clues clues; /* only for a DNS query */
    char exe[PATH_MAX]; /* sent without its NUL and what follows */
};

/* Each takes a descriptor: that of diag_open(), or the channel to the finder. */
int attribution_use_diag(int fd);
int attribution_use_finder(int fd);

/* Asks no more, and calls back those who wait, with no owner. Returns whether there were any. */
bool attribution_close(void);

/* Under `daemon`, a reference or NULL. Under `run`, NULL. */
struct owner *attribution_look_up(const struct sandbox *sandbox, const struct flow *flow);

/* Borrows `owner`, which may be NULL. */
typedef void attribution_callback(struct owner *owner, void *context);

/*
 * Returns false if there is no finder to ask now. Otherwise `on_found` is called once, never before
 * this returns, with a copy of the `size` bytes at `context`. That cannot be cancelled: the one
 * sandbox of a `run` is closed only after attribution_close().
 */
bool attribution_ask(const struct flow *flow, attribution_callback *on_found, const void *context,
                     size_t size);

/* Whichever of the two applies. `on_found` may be called before this returns. */
void attribution_find(const struct sandbox *sandbox, const struct flow *flow,
                      attribution_callback *on_found, void *context, size_t size);

/*
 * A daemon's rules report each SYN with its uid. `read_more` reads one more report, or returns
 * false. After a loss, an old report could be taken for that of a new connection.
 */
void attribution_use_reports(bool (*read_more)(void));
void attribution_note_opener(uint32_t sandbox_id, const struct endpoint *source, uint32_t uid);
void attribution_forget_openers(void);

/* Whether the finder has long left a question unanswered. */
bool attribution_has_stalled(void);
