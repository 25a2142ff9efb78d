/* The part of worker/tcp/recheck.h for a connection whose requests are read. */
#pragma once

#include <stdbool.h>

struct session;

/* It may close the connection. A reload also ends every wait for approval. */
void review_session(struct session *session, bool reloaded);
