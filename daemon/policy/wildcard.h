/*
 * Host patterns. A pattern is a name, "*", or a name with either or both of:
 *
 *   - a leading "*.", which stands for one label or more;
 *   - one inner `*`, which stands for any part of one label, even an empty part.
 *
 * A pattern's tail is what follows its last `*`. Of the patterns that match a name, the one with
 * the longest tail is the most specific. With equal tails it is the one with the most of the inner
 * `*`'s label before that `*`, and then the one with the most labels. Names here are canonical.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "wire/name.h"

enum {
    PATTERN_SIZE = sizeof "*." - 1 + NAME_SIZE
};

/* The pattern without its leading `*`: "example.com", ".example.com", or "" for "*". */
const char *wildcard_key(const char *pattern);

/* The inner `*`, or NULL. */
const char *wildcard_inner(const char *pattern);

/* The whole of a name that has no `*`. */
const char *wildcard_tail(const char *pattern);

/* The whole labels in the tail: "example.com" for "s3.*.example.com", and "" for "example.*". */
const char *wildcard_domain(const char *pattern);

/* Where the label starts that holds `name[at]`, or that ends there. */
size_t wildcard_label_start(const char *name, size_t at);

/* Whether some name matches both. */
bool wildcard_overlap(const char *a, const char *b);

/* Makes a name that matches, with `filler` for each `*`. Returns -EINVAL if that is too long. */
int wildcard_fill(char name[NAME_SIZE], const char *pattern, const char *filler);
