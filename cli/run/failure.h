/* Setting up a sandbox is a chain of steps, and the one that fails says why. */
#pragma once

#include "base/macros.h"

/* Says "cannot ", the message and the text of errno. Returns that errno, negated. */
int cannot(const char *format, ...) PRINTF_LIKE(1, 2);

/* Says why user namespaces failed with the positive `error`, and what would make them work. */
void failure_explain_namespaces(int error);
