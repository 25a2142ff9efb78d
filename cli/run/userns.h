/* The user namespace in which `run` builds its sandbox without privilege. */
#pragma once

#include "sys/spawn.h"

/* In the new namespaces: maps the caller's user and group to themselves. Says why it fails. */
int userns_claim(const struct identity *caller);

/* Says why user namespaces failed with the positive `error`, and what would make them work. */
void userns_explain(int error);
