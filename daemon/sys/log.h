/* Messages for the operator. */
#pragma once

#include "base/buf.h"

/* Writes "postern: ", the message and a newline to standard error, in one write. */
void log_msg(const char *format, ...) PRINTF_LIKE(1, 2);

/* Logs "cannot ", the message and the text of errno. Returns that errno, negated. */
int cannot(const char *format, ...) PRINTF_LIKE(1, 2);

/* Logs `cause`, or else the text of `error`, unless that is zero. Frees `cause`; returns `error`.
 */
int log_failure(int error, struct buf *cause);

/* From now on, a message is dropped if standard error takes nothing for this long. */
void log_within(int timeout_ms);
