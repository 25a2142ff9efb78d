#include "cli/verify/canary/seen.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/macros.h"
#include "sys/loop.h"

#define FOUND_MAX_BYTES (48 * KIB)

enum {
    SIGHTINGS_MAX = 4096,
    RECENT_MS = 5 * 60 * 1000,
};

static struct sighting {
    char nonce[NONCE_DIGITS];
    uint64_t time_ms;
    char *json; /* NULL in a place that was never used */
} ring[SIGHTINGS_MAX];

static size_t oldest;
static uint64_t gaps_until_ms;

bool sightings_is_nonce(const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if (!text[i] || !strchr("0123456789abcdef", text[i]))
            return false;
    }
    return size == NONCE_DIGITS;
}

static void note_gap(uint64_t time_ms)
{
    if (time_ms + RECENT_MS > gaps_until_ms)
        gaps_until_ms = time_ms + RECENT_MS;
}

void sightings_note_loss(void)
{
    note_gap(loop_now_ms());
}

bool sightings_have_gaps(void)
{
    return loop_now_ms() < gaps_until_ms;
}

void sightings_add(const char *nonce, enum canary_kind kind, const struct endpoint *from,
                   json_t *details)
{
    char now[32], sender[ENDPOINT_TEXT_SIZE];
    strftime(now, sizeof now, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    json_t *object = json_pack("{ss ss# ss ss}", "time", now, "nonce", nonce, NONCE_DIGITS, "kind",
                               canary_kind_name(kind), "from", endpoint_format(from, sender));
    char *json =
        json_object_update_new(object, details) == 0 ? json_dumps(object, JSON_COMPACT) : NULL;
    json_decref(object);
    if (!json) {
        sightings_note_loss();
        return;
    }

    struct sighting *place = &ring[oldest];
    oldest = (oldest + 1) % SIGHTINGS_MAX;
    if (place->json)
        note_gap(place->time_ms);
    free(place->json);
    *place = (struct sighting){.time_ms = loop_now_ms(), .json = json};
    memcpy(place->nonce, nonce, NONCE_DIGITS);
    puts(json);
    fflush(stdout);
}

size_t sightings_count(const char *nonce)
{
    size_t count = 0;
    for (size_t i = 0; i < SIGHTINGS_MAX; i++)
        count += memcmp(ring[i].nonce, nonce, NONCE_DIGITS) == 0;
    return count;
}

json_t *sightings_find(const char *nonce)
{
    json_t *found = json_array();
    for (size_t i = 0, size = 0; i < SIGHTINGS_MAX; i++) {
        const struct sighting *each = &ring[(oldest + i) % SIGHTINGS_MAX];
        if (memcmp(each->nonce, nonce, NONCE_DIGITS) != 0)
            continue;
        if ((size += strlen(each->json)) > FOUND_MAX_BYTES)
            break;
        if (json_array_append_new(found, json_loads(each->json, 0, NULL)) < 0) {
            json_decref(found);
            return NULL;
        }
    }
    return found;
}

void sightings_free(void)
{
    for (size_t i = 0; i < SIGHTINGS_MAX; i++)
        free(ring[i].json);
}
