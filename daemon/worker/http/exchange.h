/*
 * One request and its response, from the verdict to the last byte. The client's codec owns it.
 *
 *   READING --> [BUFFERING --> [HELD -->]] CONNECTING --> LOGGING --> FORWARDING
 *
 * A request that is to be sent anew goes from the last two back to CONNECTING. Every state can lead
 * to OVER, which is final.
 */
#pragma once

#include "wire/body.h"
#include "worker/http/session.h"
#include "worker/http/whole_body.h"
#include "worker/sandbox/held.h"

enum {
    EXCHANGE_BUSY_RETRY_S = 10, /* for a request that is refused because too many others wait */
};

enum exchange_state {
    EXCHANGE_READING,    /* the head is incomplete, or not judged yet */
    EXCHANGE_BUFFERING,  /* the head is allowed, and a body reader waits for the body */
    EXCHANGE_HELD,       /* whole, and allowed if a person approves */
    EXCHANGE_CONNECTING, /* allowed, and waiting for a connection to the origin */
    EXCHANGE_LOGGING,    /* it has one, and waits for its record to be written */
    EXCHANGE_FORWARDING, /* the only state in which the origin's codec may send any of it */
    EXCHANGE_OVER,       /* no origin will take more: what is left of the request is discarded */
};

struct exchange {
    struct list link;
    struct session *session;
    enum exchange_state state;
    struct http_message request, response;
    struct http_message *reply;  /* what the client is sent: `response`, or the echo's copy of it */
    struct echo *echo;           /* if the host has a credential */
    struct tool_list *tool_list; /* if the response may list MCP tools */
    struct aws *aws;             /* if postern signs the request */
    struct timeout credential_wait;
    struct http_head interim; /* a 1xx response, until the client has been sent it */
    struct decision decision;
    struct peer *origin;
    struct audit_wait logged;
    bool invited;            /* postern itself has sent a 100 */
    const char *broken;      /* why the response cannot be completed */
    bool unprocessed;        /* with `broken`: the origin said that it did not act on the request */
    bool refused;            /* the response is postern's own */
    bool multiplexed_origin; /* the response comes in HTTP/2 */
    bool client_ended;       /* the client has half-closed, with nothing further to ask */
    unsigned retry_s;        /* for a refusal: when to try again; zero if that will not help */
    unsigned dial_count, retry_count;
    size_t credential_count; /* the last of the request's fields are this many credentials */

    struct quota_usage usage;
    uint64_t head_cost, body_paid;
    bool trailers_paid, trailers_screened;

    struct whole_body whole;
    struct list body_link; /* body_queue.c's */
    struct body body;      /* what it asks for */
    json_t *body_summary;  /* the same, for the log; or NULL */
    bool body_is_read, body_asks, body_observed;
    bool drains;                     /* its refusal waits until the client has sent all */
    char approval[APPROVAL_ID_SIZE]; /* empty unless it was put up for approval */
    struct hold *hold;               /* until that is decided */
};

struct exchange *exchange_new(struct session *session);

/* The name that is judged: the one in the TLS handshake, or else the Host. May be empty. */
const char *exchange_host(const struct exchange *exchange);

/* Whether it is sent only if a person approves. */
bool exchange_asks(const struct exchange *exchange);

/* Entering CONNECTING or OVER detaches it from any origin, and ends buffering and any hold. */
void exchange_enter(struct exchange *exchange, enum exchange_state state);

/* Its part of conn_recheck(). A wait for approval goes on if the new policy asks too. */
void exchange_recheck(struct exchange *exchange, bool reloaded);

/* Judges, finds an origin and logs, as far as each is possible now. */
void exchange_advance(struct exchange *exchange);

/* Starts a record about it. The caller frees `*path`, which the record points to. */
struct audit_record exchange_record(const struct exchange *exchange, char **path);

/* Logs the denial and answers it. `status` is zero for the usual one for the reason. */
void exchange_refuse(struct exchange *exchange, struct verdict verdict, unsigned status,
                     const char *detail);

/* The origin failed: answers 502, or breaks the response if that has begun. */
void exchange_fail(struct exchange *exchange, const char *detail);

/* The client is to see the response cut off, even if it has not begun. */
void exchange_break(struct exchange *exchange, const char *detail);

/* Answers any `Expect: 100-continue` in the origin's place. */
void exchange_invite_body(struct exchange *exchange);

/* Whether the request is a read, with no answer yet, and could be sent once more. */
bool exchange_is_repeatable(const struct exchange *exchange);

/* Sends the request to an origin anew, unless that was tried too often. Its body must be whole. */
bool exchange_retry(struct exchange *exchange);

size_t exchange_memory(const struct exchange *exchange);

void exchange_free(struct exchange *exchange);

/* In refusal.c. The second replaces the response with one that explains the exchange's denial. */
unsigned refusal_status(enum reason reason);
void refusal_write(struct exchange *exchange, unsigned status, const char *detail);
