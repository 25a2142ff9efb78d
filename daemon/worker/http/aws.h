/* Signs anew what the workload signed with a placeholder, for a host with an `aws` credential. */
#pragma once

#include "worker/http/exchange.h"

/* Notes what the head was signed for. Returns false if it has refused the request. */
bool aws_admit(struct exchange *exchange);

/* S3's clients state the hash of a body. For other services, postern must see it whole. */
bool aws_needs_body(const struct exchange *exchange);
void aws_hash_body(struct exchange *exchange, struct reader body);

/* As credential_inject(). */
int aws_sign(struct exchange *exchange);

/* Signs the chunks that have come since the last call. The origin's codec must not run between. */
void aws_advance(struct exchange *exchange);

size_t aws_memory(const struct aws *aws);
void aws_free(struct exchange *exchange);
