/* The probes that have arrived, in a fixed amount of memory. */
#pragma once

#include <jansson.h>

#include "cli/verify/canary/canary.h"

enum {
    NONCE_DIGITS = 32
};

bool sightings_is_nonce(const char *text, size_t size);

/* Remembers a probe, and prints it. Takes `details`, an object; NULL means that memory ran out. */
void sightings_add(const char *nonce, enum canary_kind kind, const struct endpoint *from,
                   json_t *details);

size_t sightings_count(const char *nonce);

/* A new array of the first of them, as many as `verify` will read; NULL if memory ran out. */
json_t *sightings_find(const char *nonce);

/* Something that may have been a probe was lost unread. */
void sightings_note_loss(void);

/* Whether a recent probe could have arrived and be missing here. */
bool sightings_have_gaps(void);

void sightings_free(void);
