/* The part of worker/tcp/recheck.h for a connection whose requests are read. */
#pragma once

#include <stdbool.h>

struct session;

/* It may close the connection. A reload also ends every wait for approval. */
void session_recheck(struct session *session, bool reloaded);
