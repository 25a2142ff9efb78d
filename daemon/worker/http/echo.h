/*
 * Keeps a credential from coming back in a response.
 *
 *   origin --> exchange->response --> inflate --> blank --> cut to range --> *exchange->reply
 *
 * The request is changed so that its response can be read: no compression, and a margin around a
 * range. A response that still cannot be read is not passed on.
 */
#pragma once

#include "worker/http/exchange.h"

/* Before a request is sent to a host that has credentials; again if it is sent again. */
int echo_prepare(struct exchange *exchange);

/* Passes on what the origin has added, while the reply has room. */
void echo_advance(struct exchange *exchange);

/* What it holds besides the reply. */
size_t echo_memory(const struct echo *echo);

/* The reply is the response itself again. */
void echo_free(struct exchange *exchange);
