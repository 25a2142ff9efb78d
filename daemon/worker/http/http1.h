/* What the HTTP/1 codecs for the client and for an origin have in common. */
#pragma once

#include "wire/http1.h"
#include "worker/http/exchange.h"
#include "worker/http/peer.h"

/* A peer's `state`. HTTP/1 carries one exchange at a time. */
struct http1 {
    struct exchange *exchange;
    struct http1_parser parser;
    bool chunked; /* the message that is being written */
    bool closing; /* the connection ends with this exchange */
    bool tunnel;  /* after a 101, all bytes either way are body */
};

int http1_open(struct peer *peer, const struct codec *codec);
void http1_free(struct peer *peer);

/* Parses what has arrived into `message`, while that has room. */
enum wire_status http1_receive(struct peer *peer, struct http_message *message);

/*
 * Only chunks can be followed by trailers. Before the head of an HTTP/2 message is sent, this drops
 * its length if trailers are likely, and returns whether it did.
 */
bool http1_make_room_for_trailers(struct http_message *message, bool expected);

/* How much of the body may be written now. */
size_t http1_sendable(const struct http_message *message);

/* Writes what there is of `message`, while the stream has room. */
void http1_send(struct peer *peer, struct http_message *message);
