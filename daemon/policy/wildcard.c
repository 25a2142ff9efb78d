#include "policy/wildcard.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

const char *wildcard_key(const char *pattern)
{
    return pattern + (pattern[0] == '*' && (pattern[1] == '.' || pattern[1] == '\0'));
}

const char *wildcard_inner(const char *pattern)
{
    return strchr(wildcard_key(pattern), '*');
}

const char *wildcard_tail(const char *pattern)
{
    const char *star = strrchr(pattern, '*');
    return star ? star + 1 : pattern;
}

const char *wildcard_domain(const char *pattern)
{
    const char *tail = wildcard_tail(pattern);
    if (tail == pattern)
        return pattern;
    tail += strcspn(tail, ".");
    return tail + (*tail == '.');
}

size_t wildcard_label_start(const char *name, size_t at)
{
    while (at > 0 && name[at - 1] != '.')
        at--;
    return at;
}

/* A label of a pattern. Without a `*`, the prefix and the suffix are each all of it. */
struct label {
    const char *start, *end;
    size_t prefix_size, suffix_size;
    bool has_star;
};

static struct label label_before(const char *pattern, size_t end)
{
    size_t start = wildcard_label_start(pattern, end), size = end - start;
    struct label label = {pattern + start, pattern + end, size, size, false};
    const char *star = memchr(label.start, '*', size);
    if (star) {
        label.has_star = true;
        label.prefix_size = (size_t)(star - label.start);
        label.suffix_size = size - label.prefix_size - 1;
    }
    return label;
}

/* Whether `label` can be as long as all that `other` spells out. */
static bool has_room(struct label label, struct label other)
{
    return label.has_star || label.end - label.start >= other.end - other.start - other.has_star;
}

static bool labels_overlap(struct label a, struct label b)
{
    size_t prefix = MIN(a.prefix_size, b.prefix_size), suffix = MIN(a.suffix_size, b.suffix_size);
    return has_room(a, b) && has_room(b, a) && memcmp(a.start, b.start, prefix) == 0 &&
           memcmp(a.end - suffix, b.end - suffix, suffix) == 0;
}

bool wildcard_overlap(const char *a, const char *b)
{
    for (size_t a_end = strlen(a), b_end = strlen(b);;) {
        struct label of_a = label_before(a, a_end), of_b = label_before(b, b_end);
        bool a_is_first = of_a.start == a, b_is_first = of_b.start == b;
        if ((a_is_first && wildcard_key(a) != a) || (b_is_first && wildcard_key(b) != b))
            return true;
        if (!labels_overlap(of_a, of_b))
            return false;
        if (a_is_first || b_is_first)
            return a_is_first && b_is_first;
        a_end = (size_t)(of_a.start - a) - 1;
        b_end = (size_t)(of_b.start - b) - 1;
    }
}

int wildcard_fill(char name[NAME_SIZE], const char *pattern, const char *filler)
{
    char text[NAME_SIZE + 1]; /* a typed name may end in a dot */
    size_t size = 0;
    for (const char *c = pattern; *c; c++) {
        size_t part = *c == '*' ? strlen(filler) : 1;
        if (part > sizeof text - size)
            return -EINVAL;
        memcpy(text + size, *c == '*' ? filler : c, part);
        size += part;
    }
    return name_canonical(name, text, size);
}
