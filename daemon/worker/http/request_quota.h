/* What a request costs. Each function that returns false has refused the exchange. */
#pragma once

#include "worker/http/exchange.h"

/* Counts a request that its rule allows. */
bool request_quota_admit(struct exchange *exchange);

/* Pays for the head, each time that it is about to be sent. */
bool request_quota_head(struct exchange *exchange);

/* Pays for all that the client has added to the request. An origin sends only what is paid for. */
bool request_quota_body(struct exchange *exchange);

/* Pays for the framing of a request that had a length, and is to be sent in chunks after all. */
bool request_quota_chunks(struct exchange *exchange);

/* After a change of policy, or when a `duration` has run out. */
bool request_quota_renew(struct exchange *exchange);
