/* A held request as its approver sees it. All of the workload's text is escaped. */
#pragma once

#include <jansson.h>

#include "worker/http/exchange.h"

/* A new object; NULL if memory ran out. */
json_t *held_describe(const struct exchange *exchange, const struct buf *body,
                      const char *body_sha256, uint64_t left_ms);
