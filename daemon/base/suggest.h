/* "Did you mean": finds the known word that is nearest to a mistyped one. */
#pragma once

#include <stddef.h>

/* Start with `typed`, which may be NULL, and the rest zeroed. */
struct suggestion {
    const char *typed;
    const char *best; /* NULL while no word is near enough */
    size_t distance;
    char text[96];
};

/*
 * Letter case does not count. A word is near if one slip in three characters, and at most two,
 * makes `typed` of it; or else if `typed` is three or more of its first characters.
 */
void suggest_consider(struct suggestion *suggestion, const char *word);

/* " (did you mean PREFIXWORD?)", or "" if no word was near. */
const char *suggest_text(struct suggestion *suggestion, const char *prefix);
