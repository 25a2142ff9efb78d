/* Answers by name and family, for as long as their TTL. The least recently used make room. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/list.h"
#include "base/map.h"
#include "wire/name.h"
#include "worker/dns/resolver.h"

#define CACHE_MAX_BYTES (4 * MIB)

/* A name and family as one string of bytes. */
struct cache_key {
    size_t size;
    char bytes[1 + NAME_SIZE];
};

struct cache {
    struct map entries;
    struct list by_use;
    size_t size_bytes;
};

void cache_key_make(struct cache_key *key, const char *host, int family);

void cache_init(struct cache *cache);
void cache_clear(struct cache *cache);

/* `answer` points into the cache, and is valid until the next call. */
bool cache_get(struct cache *cache, const struct cache_key *key, uint64_t now_ms,
               struct answer *answer);

/* Copies the addresses; `detail` must be static. Without memory or a TTL, nothing is kept. */
void cache_put(struct cache *cache, const struct cache_key *key, uint64_t now_ms,
               const struct answer *answer);
