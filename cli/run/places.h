/*
 * The command's view of the files, as a table. A place is a canonical path and what the command may
 * do there; it holds for all that lies beneath, up to the next place.
 */
#pragma once

#include <sys/stat.h>

#include "base/buf.h"

enum place_kind {
    /* Through an overlay, where the host's sockets and pipes lead nowhere. */
    PLACE_READ,   /* read-only */
    PLACE_FROZEN, /* read-only, with the entries that it had at the start */
    PLACE_TEMP,   /* writable; the changes move to the host at exit */
    PLACE_CACHE,  /* writable; the changes last, but only for the project's runs */

    /* The host's own files. */
    PLACE_WRITE,     /* writable, with the host's sockets masked */
    PLACE_PROTECTED, /* read-only, in the project */
    PLACE_EXPOSED,   /* read-only, with the host's sockets */
    PLACE_KERNEL,    /* /proc, /sys and /dev */

    /* None of the host's. */
    PLACE_HIDDEN,
    PLACE_PRIVATE, /* writable, and lasts as a cache does */
    PLACE_RUNTIME, /* writable, and ends with the run */
    PLACE_COPY,    /* a read-only file that holds `text` */
    PLACE_LINK,    /* a link to `text`, put back into a hidden directory */
};

enum place_origin {
    ORIGIN_DEFAULT,
    ORIGIN_SYSTEM,  /* a default that is not worth showing */
    ORIGIN_USER,    /* a flag, a key of the policy, or the working directory */
    ORIGIN_POSTERN, /* postern's own files, which nothing gives back */
};

struct place {
    char *path;
    enum place_kind kind;
    enum place_origin origin;
    bool movable;       /* the directories above it may be renamed */
    bool is_git_config; /* `text` is what it held at the start */
    bool left_out;      /* a whiteout hides it, so it needs no mount */
    bool is_private;    /* a cache from `files.private`, whose changes never expire */
    bool holds_place;   /* a copy that needs a file of the host's to be mounted on */
    bool reads_empty;   /* a hidden file that can be opened */
    struct buf text;    /* for PLACE_TEMP and caches: the directory that takes the changes */
};

/* An array of struct place, parents first. A change moves them. Zeroed, it is empty. */
struct places {
    struct buf array;
};

// NOLINTBEGIN(bugprone-macro-parentheses): `place` is a name that the macro declares.
#define places_each(place, places)                             \
    for (struct place *place = (void *)(places)->array.memory; \
         (place) && (uint8_t *)(place) < (places)->array.memory + (places)->array.end; (place)++)
// NOLINTEND(bugprone-macro-parentheses)

/* NULL if the path has a place already, or if memory ran out, which `array.failed` then says. */
struct place *places_add(struct places *places, const char *path, enum place_kind kind,
                         enum place_origin origin);

/* The place with exactly this path, or NULL. */
struct place *places_get(const struct places *places, const char *path);

/* The place that holds for `path`; and the one that would without a place at `path` itself. */
const struct place *places_at(const struct places *places, const char *path);
const struct place *places_above(const struct places *places, const char *path);

/* The next place strictly beneath `path`, after `previous`, which starts as NULL. */
const struct place *places_beneath(const struct places *places, const char *path,
                                   const struct place *previous);

void places_free(struct places *places);
