#include "base/map.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"

/* Multilinear hashing (Lemire and Kaser, 2014): strongly universal, given random multipliers. */
static uint32_t hash_key(const uint8_t *key, size_t size)
{
    enum {
        WORDS = 128
    };
    static uint64_t multipliers[WORDS + 2];
    static bool seeded;
    if (!seeded) {
        random_fill(multipliers, sizeof multipliers);
        seeded = true;
    }

    uint64_t sum = multipliers[WORDS] + multipliers[WORDS + 1] * size;
    for (size_t at = 0; at < size; at += 4) {
        size_t index = at / 4 % WORDS;
        uint32_t word = 0;
        if (size - at >= 4)
            memcpy(&word, key + at, 4);
        else
            for (size_t i = at; i < size; i++)
                word = word << 8 | key[i];
        /* The multipliers repeat in a long key. Mixing here makes the blocks' order matter. */
        if (index == 0 && at > 0)
            sum = (sum >> 32) * multipliers[WORDS + 1];
        sum += multipliers[index] * word;
    }
    return (uint32_t)(sum >> 32);
}

static struct map_node **bucket_of(const struct map *map, uint32_t hash)
{
    return &map->buckets[hash & (map->bucket_count - 1)];
}

static void link_node(struct map *map, struct map_node *node)
{
    struct map_node **bucket = bucket_of(map, node->hash);
    node->next = *bucket;
    *bucket = node;
}

static int grow(struct map *map)
{
    struct map larger = {.bucket_count = map->bucket_count ? map->bucket_count * 2 : 8,
                         .count = map->count};
    larger.buckets = calloc(larger.bucket_count, sizeof(struct map_node *));
    if (!larger.buckets)
        return -ENOMEM;
    map_each (node, map)
        link_node(&larger, node);
    free(map->buckets);
    *map = larger;
    return 0;
}

struct map_node *map_find(const struct map *map, const void *key, size_t key_size)
{
    if (map->count == 0)
        return NULL;
    uint32_t hash = hash_key(key, key_size);
    struct map_node *node = *bucket_of(map, hash);
    while (node && (node->hash != hash || node->key_size != key_size ||
                    memcmp(node->key, key, key_size) != 0))
        node = node->next;
    return node;
}

int map_insert(struct map *map, struct map_node *node, const void *key, size_t key_size)
{
    if (map->count >= map->bucket_count && grow(map) < 0)
        return -ENOMEM;
    *node = (struct map_node){
        .key = key, .key_size = (uint32_t)key_size, .hash = hash_key(key, key_size)};
    link_node(map, node);
    map->count++;
    return 0;
}

void map_remove(struct map *map, struct map_node *node)
{
    struct map_node **link = bucket_of(map, node->hash);
    while (*link != node)
        link = &(*link)->next;
    *link = node->next;
    map->count--;
}

struct map_node *map_next(const struct map *map, const struct map_node *node)
{
    if (node && node->next)
        return node->next;
    size_t index = node ? (node->hash & (map->bucket_count - 1)) + 1 : 0;
    while (index < map->bucket_count && !map->buckets[index])
        index++;
    return index < map->bucket_count ? map->buckets[index] : NULL;
}

void map_free(struct map *map)
{
    free(map->buckets);
    *map = (struct map){0};
}
