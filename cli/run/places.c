#include "cli/run/places.h"

#include <stdlib.h>

#include "sys/path.h"

static struct place *first_of(const struct places *places)
{
    return (void *)places->array.memory;
}

static size_t count_of(const struct places *places)
{
    return buf_size(&places->array) / sizeof(struct place);
}

/* A slash sorts first, so that all which lies beneath a path comes straight after it. */
static int rank(char byte)
{
    return byte == '/' ? 1 : (unsigned char)byte * 2;
}

static int compare(const char *one, const char *other)
{
    while (*one && *one == *other)
        one++, other++;
    return rank(*one) - rank(*other);
}

/* The index of the first place that sorts after `path`. */
static size_t index_after(const struct places *places, const char *path)
{
    size_t low = 0, high = count_of(places);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (compare(first_of(places)[middle].path, path) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct place *places_get(const struct places *places, const char *path)
{
    size_t index = index_after(places, path);
    struct place *place = index ? &first_of(places)[index - 1] : NULL;
    return place && strcmp(place->path, path) == 0 ? place : NULL;
}

struct place *places_add(struct places *places, const char *path, enum place_kind kind,
                         enum place_origin origin)
{
    if (places_get(places, path))
        return NULL;
    char *copy = strdup(path);
    if (!copy || !buf_reserve(&places->array, sizeof(struct place))) {
        places->array.failed = true;
        free(copy);
        return NULL;
    }
    size_t index = index_after(places, copy);
    struct place *place = &first_of(places)[index];
    memmove(place + 1, place, (count_of(places) - index) * sizeof *place);
    buf_commit(&places->array, sizeof *place);
    *place = (struct place){.path = copy, .kind = kind, .origin = origin};
    return place;
}

const struct place *places_above(const struct places *places, const char *path)
{
    char parent[PATH_MAX];
    path_parent(parent, path);
    const struct place *place;
    for (char *slash;
         !(place = places_get(places, parent)) && (slash = strrchr(parent, '/')) && parent[1];)
        slash[slash == parent] = '\0';
    return place;
}

const struct place *places_at(const struct places *places, const char *path)
{
    const struct place *place = places_get(places, path);
    return place ? place : places_above(places, path);
}

const struct place *places_beneath(const struct places *places, const char *path,
                                   const struct place *previous)
{
    size_t index = previous ? (size_t)(previous - first_of(places)) + 1 : index_after(places, path);
    const struct place *place = index < count_of(places) ? &first_of(places)[index] : NULL;
    return place && path_within(place->path, path) ? place : NULL;
}

void places_free(struct places *places)
{
    places_each (place, places) {
        free(place->path);
        buf_free(&place->text);
    }
    buf_free(&places->array);
}
