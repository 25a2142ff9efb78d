/* What the targets for bodies share. An input is a request's target, a newline, and its body. */
#pragma once

#include "policy/body.h"
#include "policy/connection.h"
#include "tests/fuzz/fuzz.h"

struct trial {
    struct http_head request;
    struct reader bytes;
    struct body body;
    enum body_verdict verdict;
};

/* Reads and judges the input under the one rule, which is for example.com. False if it is unread.
 */
bool trial_run(struct trial *trial, const char *rule, const uint8_t *data, size_t size);

/* Whether each name of that list is `only`. */
bool trial_names_only(const struct trial *trial, const char *list, const char *only);
void trial_free(struct trial *trial);
