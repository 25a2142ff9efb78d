/*
 * Reading a large body takes long enough for other sandboxes to feel it. So it is done on the
 * thread, one body at a time, and the sandboxes that have one take turns.
 */
#pragma once

#include "worker/http/exchange.h"

/*
 * For an exchange that has all of its request. Until this returns true the exchange waits, and is
 * woken to ask again. Then `exchange->body` and `fault` are as from body_read(), and the caller
 * frees `bytes`.
 */
bool body_queue_read(struct exchange *exchange, enum body_kind kind, struct buf *bytes,
                     const char **fault);

/* Does nothing to one that does not wait. */
void body_queue_leave(struct exchange *exchange);

/* After thread_stop(). */
void body_queue_close(void);
