/* The response that postern itself gives, written so that an agent can act on it. */
#pragma once

#include "worker/http/exchange.h"

unsigned refusal_status(enum reason reason);

/* Replaces the exchange's response with one that explains `exchange->decision.verdict`. */
void refusal_write(struct exchange *exchange, unsigned status, const char *detail);
