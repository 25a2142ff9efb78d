/* The values of credentials, which the supervisor reads and only requests to origins carry. */
#pragma once

#include "policy/policy.h"
#include "wire/redact.h"

/* Replaces all values. `pairs` holds names (credential_name()) and values, as fields. A pending one
 * is empty. */
int credential_set_values(const struct buf *pairs);

/*
 * Appends the headers of the credentials for `host` to `fields`. Returns how many it appended,
 * -ENOKEY if a value is missing, or -ENOMEM.
 */
int credential_inject(const struct policy *policy, const char *host, struct buf *fields);

/* NULL if it is missing. */
const char *credential_value(const struct credential *credential);

/* Whether a command has yet to give its first answer for one of the host's credentials. */
bool credential_is_pending(const struct policy *policy, const char *host);

/* Removes those headers again. */
void credential_remove(const struct policy *policy, const char *host, struct buf *fields);

/* Adds each form in which `host` may know its credentials: their values, and the ones before. */
void credential_add_secrets(struct redactor *redactor, const struct policy *policy,
                            const char *host);

/* Changes whenever the values do. */
unsigned credential_generation(void);

void credential_free_values(void);
