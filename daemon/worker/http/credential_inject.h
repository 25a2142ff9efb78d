/* The values of credentials, which the supervisor reads and only requests to origins carry. */
#pragma once

#include "policy/policy.h"
#include "wire/redact.h"

/* Appends what its value is known by, which is fit to show: "the file PATH", "the variable NAME".
 */
void broker_name(struct buf *out, const struct credential *credential);

/* Appends what its header holds for this value. */
void broker_format(struct buf *out, const struct credential *credential, const char *value);

/* Replaces all values. `pairs` holds such names and their values, as a list of fields. */
int credential_set_values(const struct buf *pairs);

/*
 * Appends the headers of the credentials for `host` to `fields`. Returns how many it appended,
 * -ENOKEY if a value is missing, or -ENOMEM.
 */
int credential_inject(const struct policy *policy, const char *host, struct buf *fields);

/* Removes those headers again. */
void credential_remove(const struct policy *policy, const char *host, struct buf *fields);

/* Adds each form in which `host` may know its credentials: their values, and the ones before. */
void credential_add_secrets(struct redactor *redactor, const struct policy *policy,
                            const char *host);

/* Changes whenever the values do. */
unsigned credential_generation(void);

void credential_free_values(void);
