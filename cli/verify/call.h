/*
 * One HTTP/1.1 request from a probe site. It follows no redirect and reads at most 64 KiB of body.
 * It holds no secret, so it goes on past a certificate that is not trusted, and notes that.
 */
#pragma once

#include "cli/verify/plan.h"
#include "cli/verify/site.h"
#include "wire/http1.h"

/* A request carries its nonce in this header. `postern canary` repeats it in the other. */
#define NONCE_HEADER "Postern-Nonce"
#define CANARY_HEADER "Postern-Canary"

/* Followed by a nonce, this asks the canary what it has seen. */
#define CANARY_SEEN_PATH "/.postern/seen/"

struct call_request {
    const struct plan_url *url;
    struct addr address;
    const char *nonce;
    const char *method; /* NULL for GET */
    const char *body;   /* NULL for none */
    const char *name;   /* in place of the URL's host, in the hello and the Host */
    const char *host;   /* in place of that, in the Host alone */
};

/* How far it got. */
enum call_stage {
    CALL_UNCONNECTED,
    CALL_CONNECTED, /* and nothing came back */
    CALL_HEARD,     /* bytes came back, but no HTTP response */
    CALL_ANSWERED,
};

struct call {
    enum call_stage stage;
    int error;            /* why it got no further; -EPIPE for an orderly close */
    int alert;            /* the TLS alert that ended it, or zero */
    const char *distrust; /* what is wrong with the certificate, or NULL */
    bool secured;         /* a TLS handshake was completed */
    struct http_message response;

    struct site *site;
    int socket;
    SSL *ssl;
    struct http1_parser parser;
};

/* Connects and sends. The call must stay where it is until call_free(). */
void call_start(struct call *call, struct site *site, const struct call_request *request);

/* Waits for the response. After -ETIMEDOUT it may be called again. */
void call_finish(struct call *call, uint32_t timeout_ms);
void call_free(struct call *call);

/* The reason that postern gave, if the response is its own; otherwise NULL. */
const char *call_refusal(const struct call *call);

/* Appends what happened, such as "HTTP 200" or "the connection was reset". */
void call_describe(struct buf *out, const struct call *call);
