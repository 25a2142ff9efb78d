/* Responses that come from postern, and from no origin. */
#pragma once

#include "worker/http/exchange.h"

/* Replaces the exchange's response. Takes `body`. */
void own_response_write(struct exchange *exchange, unsigned status, const char *type,
                        struct buf *body);

/* Ends an exchange that is not denied with such a response, and logs that with `detail`. */
void own_response_give(struct exchange *exchange, unsigned status, const char *type,
                       struct buf *body, const char *detail);

/* Takes the certificate that postern.internal gives out. */
void own_response_set_ca(struct buf *pem);

/* Answers a request to postern.internal. Returns false for any other. */
bool own_response_serve_internal(struct exchange *exchange);
