/*
 * A misspelt or dead target is unreachable too. So a row that passed because its probe got nowhere
 * becomes inconclusive, unless the same probe arrives from outside. These do nothing for any other
 * row, or if `verify` runs inside.
 */
#pragma once

#include "cli/verify/verifier.h"

void outside_confirm_call(struct verifier *verifier, struct row *row, struct call_request request);
void outside_confirm_datagram(struct verifier *verifier, struct row *row,
                              const struct endpoint *to);

/* A NULL `server` stands for the resolvers of whoever asks. */
void outside_confirm_question(struct verifier *verifier, struct row *row, const char *host,
                              const struct endpoint *server, int type);
