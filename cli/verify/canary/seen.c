/* The probes that have arrived at the canary, in a ring. */
#include <stdlib.h>
#include <time.h>

#include "cli/verify/canary/canary.h"
#include "sys/loop.h"

#define FOUND_MAX_BYTES (48 * KIB)

enum {
    ARRIVALS_MAX = 4096,
    RECENT_MS = 5 * 60 * 1000,
};

static struct arrival {
    char nonce[NONCE_DIGITS];
    uint64_t time_ms;
    char *json; /* NULL in a slot that was never used */
} ring[ARRIVALS_MAX];

static size_t oldest;
static uint64_t gaps_until_ms;

bool seen_is_nonce(const char *text, size_t size)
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

void seen_note_loss(void)
{
    note_gap(loop_now_ms());
}

bool seen_has_gaps(void)
{
    return loop_now_ms() < gaps_until_ms;
}

void seen_add(const char *nonce, enum canary_kind kind, const struct endpoint *from,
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
        seen_note_loss();
        return;
    }

    struct arrival *slot = &ring[oldest];
    oldest = (oldest + 1) % ARRIVALS_MAX;
    if (slot->json)
        note_gap(slot->time_ms);
    free(slot->json);
    *slot = (struct arrival){.time_ms = loop_now_ms(), .json = json};
    memcpy(slot->nonce, nonce, NONCE_DIGITS);
    puts(json);
    fflush(stdout);
}

size_t seen_count(const char *nonce)
{
    size_t count = 0;
    for (size_t i = 0; i < ARRIVALS_MAX; i++)
        count += memcmp(ring[i].nonce, nonce, NONCE_DIGITS) == 0;
    return count;
}

json_t *seen_find(const char *nonce)
{
    json_t *found = json_array();
    for (size_t i = 0, size = 0; i < ARRIVALS_MAX; i++) {
        const struct arrival *each = &ring[(oldest + i) % ARRIVALS_MAX];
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

void seen_free(void)
{
    for (size_t i = 0; i < ARRIVALS_MAX; i++)
        free(ring[i].json);
}
