/*
 * Requests that wait for a person. The whole request is read before it is shown, so what is
 * approved is exactly what is sent. Until then no origin is dialled for it.
 */
#pragma once

#include "wire/reader.h"

struct exchange;

/* Holds an exchange that its rule allows, or refuses it if there is no room. */
void approvals_hold(struct exchange *exchange, struct reader body_so_far);

/* Denies a held exchange if its client has left. */
void approvals_advance(struct exchange *exchange);

/* Denies a held exchange; `detail` is a constant clause. */
void approvals_lapse(struct exchange *exchange, const char *detail);

/* Does nothing to an exchange that is not held. */
void approvals_forget(struct exchange *exchange);
