/*
 * An intrusive hash table from byte strings to nodes. It owns its buckets, not its nodes or keys.
 * A zeroed map is empty. The workload chooses many of the keys, so the hash is keyed at random.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct map_node {
    struct map_node *next;
    const void *key;
    uint32_t key_size, hash;
};

struct map {
    struct map_node **buckets;
    size_t bucket_count, count;
};

struct map_node *map_find(const struct map *map, const void *key, size_t key_size);

/* `key` must be absent, and must stay valid while the node is in the map. May return -ENOMEM. */
int map_insert(struct map *map, struct map_node *node, const void *key, size_t key_size);
void map_remove(struct map *map, struct map_node *node);

/* The node after `node` in no particular order; the first if `node` is NULL. */
struct map_node *map_next(const struct map *map, const struct map_node *node);
void map_free(struct map *map);

/* The body may remove or free `node`, and no other. */
// NOLINTBEGIN(bugprone-macro-parentheses): `node` is a name that the macro declares.
#define map_each(node, map)                                         \
    for (struct map_node *node = map_next(map, NULL), *node##_next; \
         node && (node##_next = map_next(map, node), 1); node = node##_next)
// NOLINTEND(bugprone-macro-parentheses)
