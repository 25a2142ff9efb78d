#include "base/suggest.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum {
    WORD_MAX = 40,
    MAX_SLIPS = 2,
};

static bool same(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* The optimal string alignment distance: a slip adds, drops or changes a letter, or swaps two. */
static size_t count_slips(const char *a, size_t a_size, const char *b, size_t b_size)
{
    size_t slips[WORD_MAX + 1][WORD_MAX + 1] = {0};
    for (size_t i = 0; i <= a_size; i++) {
        for (size_t j = 0; j <= b_size; j++) {
            size_t best = i + j;
            if (i > 0 && j > 0)
                best = least(least(slips[i - 1][j], slips[i][j - 1]) + 1,
                             slips[i - 1][j - 1] + !same(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1]))
                best = least(best, slips[i - 2][j - 2] + 1);
            slips[i][j] = best;
        }
    }
    return slips[a_size][b_size];
}

void suggest_consider(struct suggestion *suggestion, const char *word)
{
    const char *typed = suggestion->typed;
    size_t typed_size = typed ? strlen(typed) : 0, word_size = strlen(word);
    if (typed_size == 0 || typed_size > WORD_MAX || word_size > WORD_MAX)
        return;
    size_t distance = count_slips(typed, typed_size, word, word_size);
    if (distance > least(MAX_SLIPS, word_size / 3)) {
        if (typed_size < 3 || strncasecmp(typed, word, typed_size) != 0)
            return;
        distance = MAX_SLIPS + 1;
    }
    if (!suggestion->best || distance < suggestion->distance) {
        suggestion->best = word;
        suggestion->distance = distance;
    }
}

const char *suggest_text(struct suggestion *suggestion, const char *prefix)
{
    if (!suggestion->best)
        return "";
    (void)snprintf(suggestion->text, sizeof suggestion->text, " (did you mean %s%s?)", prefix,
                   suggestion->best);
    return suggestion->text;
}
