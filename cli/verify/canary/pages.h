/* The canary's HTTP: it records a request's nonce, or says what it has seen of one. */
#pragma once

#include "cli/verify/canary/canary.h"
#include "wire/http.h"

/* Appends the whole response. */
void pages_answer(struct buf *out, const struct http_head *request, enum canary_kind kind,
                  const struct endpoint *from);
