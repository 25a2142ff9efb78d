#include "worker/dns/cache.h"

#include <stdlib.h>
#include <string.h>

struct entry {
    struct map_node node;
    struct list link;
    size_t size_bytes;
    uint64_t expires_ms;
    struct answer answer;
    struct addr addresses[]; /* then the records, and then the key */
};

void cache_init(struct cache *cache, size_t max_bytes)
{
    *cache = (struct cache){.max_bytes = max_bytes};
    list_init(&cache->by_use);
}

void cache_key_make(struct cache_key *key, const char *host, enum dns_type type)
{
    size_t length = strnlen(host, NAME_SIZE);
    key->bytes[0] = (char)type;
    memcpy(key->bytes + 1, host, length);
    key->size = 1 + length;
}

static void drop(struct cache *cache, struct entry *entry)
{
    map_remove(&cache->entries, &entry->node);
    list_remove(&entry->link);
    cache->size_bytes -= entry->size_bytes;
    free(entry);
}

void cache_clear(struct cache *cache)
{
    map_each (node, &cache->entries)
        drop(cache, CONTAINER_OF(node, struct entry, node));
    map_free(&cache->entries);
}

static struct entry *find(const struct cache *cache, const struct cache_key *key)
{
    struct map_node *node = map_find(&cache->entries, key->bytes, key->size);
    return node ? CONTAINER_OF(node, struct entry, node) : NULL;
}

bool cache_get(struct cache *cache, const struct cache_key *key, uint64_t now_ms,
               struct answer *answer)
{
    struct entry *entry = find(cache, key);
    if (!entry || entry->expires_ms <= now_ms)
        return false;
    list_remove(&entry->link);
    list_append(&cache->by_use, &entry->link);
    *answer = entry->answer;
    answer->ttl_s = (uint32_t)((entry->expires_ms - now_ms) / 1000);
    return true;
}

void cache_put(struct cache *cache, const struct cache_key *key, uint64_t now_ms,
               const struct answer *answer)
{
    struct entry *entry = find(cache, key);
    if (entry)
        drop(cache, entry);

    size_t count = answer->addresses.count, records_size = answer->records.size;
    size_t size_bytes = sizeof *entry + count * sizeof(struct addr) + records_size + key->size;
    entry = answer->ttl_s > 0 ? malloc(size_bytes) : NULL;
    if (!entry)
        return;
    entry->size_bytes = size_bytes;
    entry->expires_ms = now_ms + answer->ttl_s * UINT64_C(1000);
    entry->answer = *answer;
    entry->answer.addresses.items = entry->addresses;
    for (size_t i = 0; i < count; i++)
        entry->addresses[i] = answer->addresses.items[i];
    uint8_t *records = (uint8_t *)&entry->addresses[count];
    if (records_size > 0)
        entry->answer.records.data = memcpy(records, answer->records.data, records_size);
    const void *kept_key = memcpy(records + records_size, key->bytes, key->size);
    if (map_insert(&cache->entries, &entry->node, kept_key, key->size) < 0) {
        free(entry);
        return;
    }
    list_append(&cache->by_use, &entry->link);
    cache->size_bytes += size_bytes;
    while (cache->size_bytes > cache->max_bytes)
        drop(cache, CONTAINER_OF(list_pop(&cache->by_use), struct entry, link));
}
