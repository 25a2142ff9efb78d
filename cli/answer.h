/* What the daemon would do with one connection or request, worked out offline for `check`. */
#pragma once

#include <jansson.h>

#include "policy/policy.h"

struct question {
    struct policy_target target;
    struct http_head request; /* a GET, unless --method is given */
    bool is_url, has_method;
};

struct answer {
    struct verdict verdict;
    bool inspected, asks;
    const struct rule *sibling;                   /* of the host for whose sake this one is read */
    bool may_be_sibling;                          /* that depends on addresses */
    const struct limits *limits, *sandbox_limits; /* these and `asks` only for what is allowed */
    const char *method; /* NULL, like the path, where the answer is about a connection alone */
    char *path;
    const char *detail;
    struct buf suggestion, permitted;
    json_t *bypass; /* as in cli/surface/bypass.h */
};

/* `answer` starts zeroed. */
void answer_find(struct answer *answer, const struct policy *policy,
                 const struct question *question);
void answer_free(struct answer *answer);
