/*
 * Plain HTTP through the company proxy. Proxies tunnel to few ports, and seldom to 80, so such a
 * request is sent to the proxy itself, with a target in absolute form (RFC 9112, 3.2.2).
 */
#pragma once

#include "worker/http/peer.h"

/* Whether the proxy would send the origin this very request. Any other needs a tunnel. */
bool forward_suits(const struct exchange *exchange);

/* Writes the request's head for `origin`, whose `forwarder` is set. */
void forward_write_head(struct peer *origin, const struct http_head *head, bool chunked);

/* Discards a response that is the proxy's own failure, and returns its cause. Otherwise NULL. */
const char *forward_screen_response(const struct peer *origin, struct http_message *response);

/* Removes what the client meant for a proxy. */
void forward_drop_login(struct http_head *head);
