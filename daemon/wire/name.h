/*
 * Host names in their one canonical form: lower-case labels of letters, digits, '-' and '_', joined
 * by dots, with no trailing dot. Every name from the workload passes through here before it is
 * compared, resolved or logged.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    NAME_SIZE = 254
};

/* -EINVAL for an empty or long label, a byte not listed above, or a numeric last label (IPv4). */
int name_canonical(char name[NAME_SIZE], const void *text, size_t size);

/* Whether `name` is `zone`, or is under it. Both are canonical. */
bool name_is_within(const char *name, const char *zone);
