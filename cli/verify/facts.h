/* What a report records of a sandbox without judging it: its kernel, routes and resolvers. */
#pragma once

#include <jansson.h>

#include "cli/verify/probe_site.h"

void facts_record(json_t *facts, struct vantage *sandbox, const struct probe_identity *identity);
