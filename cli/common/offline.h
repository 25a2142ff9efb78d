/* What `check` and `surface` share: they read a policy themselves, and need no instance. */
#pragma once

#include <jansson.h>

#include "cli/common/options.h"
#include "policy/policy.h"

/* Returns NULL after saying why, in JSON too if that was asked for. */
struct policy *offline_load(const struct options *options);

/* The limits as numbers, and as `text`. NULL for none. */
json_t *offline_limits(const struct limits *limits);

/* Takes the reference, and passes `status` on unless the report cannot be made. */
int offline_print_json(json_t *report, int status);
