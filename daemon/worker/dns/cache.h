/* Answers by name and type, kept for their TTL. The least recently used are evicted first. */
#pragma once

#include "base/map.h"
#include "wire/name.h"
#include "worker/dns/resolver.h"

/* A name and type as one string of bytes. */
struct cache_key {
    size_t size;
    char bytes[1 + NAME_SIZE];
};

struct cache {
    struct map entries;
    struct list by_use;
    size_t size_bytes, max_bytes;
};

void cache_init(struct cache *cache, size_t max_bytes);
void cache_key_make(struct cache_key *key, const char *host, enum dns_type type);

void cache_clear(struct cache *cache);

/* `answer` points into the cache, and is valid until the next call. */
bool cache_get(struct cache *cache, const struct cache_key *key, uint64_t now_ms,
               struct answer *answer);

/* Copies the addresses and records; `detail` must be static. Without memory or a TTL, nothing is
 * kept. */
void cache_put(struct cache *cache, const struct cache_key *key, uint64_t now_ms,
               const struct answer *answer);
