/* Finds, in the live audit log, the record of what each row's probe sent. */
#pragma once

#include "cli/verify/verifier.h"

struct finding {
    struct row *row;
    json_t *record;        /* the one that tells of the probe; NULL if none came */
    json_t *contradiction; /* one that tells of it with the other verdict */
};

struct trail {
    struct finding *findings; /* in the order of the rows */
    size_t count;
    bool crowded; /* the log has counted some events without their targets */
};

/*
 * Looks for the records of all rows, or of `only`, and waits a few seconds for those that are late.
 * Returns NULL, or why the log cannot tell. Free the trail either way.
 */
const char *trail_follow(struct trail *trail, struct verifier *verifier, struct row *only);
void trail_free(struct trail *trail);
