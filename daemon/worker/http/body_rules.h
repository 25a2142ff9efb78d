/*
 * Reads what a request asks for before any origin is dialled: to judge it by its rule's `git`,
 * `graphql`, `mcp` or `json`, or only to describe it to the log and to an approver.
 */
#pragma once

#include "worker/http/exchange.h"

/* For an exchange whose head is allowed. It is refused, buffered, held or sent on. */
void body_rules_admit(struct exchange *exchange);

/* Whether its body is yet to be judged. */
bool body_rules_are_pending(const struct exchange *exchange);

/* Writes a denial in the form that the client's own protocol shows; false if there is none. */
bool body_rules_write_refusal(struct exchange *exchange, unsigned status, const char *detail);
