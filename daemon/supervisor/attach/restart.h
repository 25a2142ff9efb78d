/*
 * `postern restart`: the daemon executes its program's file anew, with the same options, and hands
 * it all that traffic depends on (supervisor/handover.h). No rule or listener is ever away.
 */
#pragma once

#include "supervisor/control/control_handlers.h"

/*
 * At the start, before any sandbox is added. Takes over, if this is such a restart. `is_trial` says
 * that the caller is only to read its configuration, and exit. Says why it failed.
 */
int restart_open(struct supervisor *supervisor, bool *is_trial);

/* Once the daemon is ready: tells the client that asked. */
void restart_finish(const struct supervisor *supervisor);

/* Runs the loop. Returns only if the daemon must go on as it is, after refusing the request. */
void restart_now(struct control_request *request);
