/* Which environment variables hold credentials. `run` removes those that `verify` would report. */
#pragma once

#include <stdbool.h>

/* What a credential's variable holds in a sandbox. An SDK that wants a key starts with it. */
#define CREDENTIAL_PLACEHOLDER "postern-placeholder-not-a-secret"

/* Judges "NAME=VALUE" by its name and by the form of its value. */
bool variable_is_credential(const char *entry);
