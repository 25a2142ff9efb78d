/*
 * `mode: ask`. A connection to a host that no rule covers waits, unread, for a person. All that
 * wait for one host and port share a question. The question outlasts them, since many clients give
 * up sooner than a person answers, and an answer may hold for their next try.
 */
#pragma once

#include "worker/sandbox/held.h"
#include "worker/tcp/conn.h"

/* What a connection knows of its question. */
struct conn_ask {
    struct list link; /* in the question, until that is over */
    struct conn *conn;
    void (*on_over)(struct conn *conn);
    bool approved;
    char id[APPROVAL_ID_SIZE];
    char host[];
};

/*
 * If the destination is such a host's, sets `conn->ask`. Returns true if the connection now waits:
 * `on_over` is then called later, whatever the answer. `named` is the host if the client said so.
 */
bool ask_start(struct conn *conn, const char *named, void (*on_over)(struct conn *conn));

static inline bool ask_is_waiting(const struct conn *conn)
{
    return conn->ask && list_linked(&conn->ask->link);
}

/* For a connection that ends. One that still waits is logged as denied. */
void ask_leave(struct conn *conn);

/* After a change of policy, ends the questions that the new one answers. */
void ask_recheck(struct sandbox *sandbox);

/* After the sandbox's connections. Appends to `summary`, unless NULL, the rules that were approved.
 */
void ask_close(struct sandbox *sandbox, struct buf *summary);
