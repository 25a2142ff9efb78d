/* The one decision about a request, whichever protocol carried it. */
#pragma once

#include "worker/http/exchange.h"

/* Sets `exchange->decision`. For a denial, returns what the reason alone does not say, or NULL. */
const char *judge_request(struct exchange *exchange);
