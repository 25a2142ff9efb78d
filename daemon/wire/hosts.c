#include "wire/hosts.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/buf.h"
#include "wire/dns_query.h"

#define BLANKS " \t\r"

struct hosts_entry {
    const char *name; /* canonical */
    struct addr address;
    uint32_t position; /* in the file, from 1 */
};

static int compare_positions(const struct hosts_entry *a, const struct hosts_entry *b)
{
    return (a->position > b->position) - (a->position < b->position);
}

static int compare_by_name(const void *left, const void *right)
{
    const struct hosts_entry *a = left, *b = right;
    int order = strcmp(a->name, b->name);
    if (order == 0)
        order = a->address.family - b->address.family;
    return order ? order : compare_positions(a, b);
}

static int compare_by_address(const void *left, const void *right)
{
    const struct hosts_entry *a = left, *b = right;
    int order = memcmp(&a->address, &b->address, sizeof a->address);
    return order ? order : compare_positions(a, b);
}

/* The index of the first entry that does not sort before `key`. */
static size_t lower_bound(const struct hosts_entry *entries, size_t count,
                          const struct hosts_entry *key, int (*compare)(const void *, const void *))
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (compare(&entries[middle], key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Each name is made canonical where it stands, which never lengthens it. */
static void parse_line(struct buf *entries, char *line)
{
    char *rest;
    line[strcspn(line, "#")] = '\0';
    struct hosts_entry entry = {0};
    char *word = strtok_r(line, BLANKS, &rest);
    if (!word || addr_parse(&entry.address, word) < 0)
        return;
    while ((word = strtok_r(NULL, BLANKS, &rest))) {
        char name[NAME_SIZE];
        if (name_canonical(name, word, strlen(word)) < 0 || name_is_within(name, "localhost"))
            continue;
        entry.name = memcpy(word, name, strlen(name) + 1);
        entry.position = (uint32_t)(buf_size(entries) / sizeof entry + 1);
        buf_append(entries, &entry, sizeof entry);
    }
}

static int build_indexes(struct hosts *hosts, const struct buf *entries)
{
    size_t size = buf_size(entries), count = size / sizeof(struct hosts_entry);
    if (count == 0)
        return 0;
    hosts->by_name = malloc(size);
    hosts->by_address = malloc(size);
    hosts->addresses = calloc(count, sizeof *hosts->addresses);
    if (!hosts->by_name || !hosts->by_address || !hosts->addresses)
        return -ENOMEM;
    memcpy(hosts->by_name, buf_data(entries), size);
    memcpy(hosts->by_address, buf_data(entries), size);
    qsort(hosts->by_name, count, sizeof *hosts->by_name, compare_by_name);
    qsort(hosts->by_address, count, sizeof *hosts->by_address, compare_by_address);
    for (size_t i = 0; i < count; i++)
        hosts->addresses[i] = hosts->by_name[i].address;
    hosts->count = count;
    return 0;
}

int hosts_parse(struct hosts *hosts, const char *text, size_t size)
{
    if (!(hosts->text = strndup(text, size)))
        return -ENOMEM;
    struct buf entries = {0};
    for (char *rest = hosts->text; rest;)
        parse_line(&entries, strsep(&rest, "\n"));
    int error = entries.failed ? -ENOMEM : build_indexes(hosts, &entries);
    buf_free(&entries);
    if (error < 0)
        hosts_free(hosts);
    return error;
}

void hosts_free(struct hosts *hosts)
{
    free(hosts->text);
    free(hosts->by_name);
    free(hosts->by_address);
    free(hosts->addresses);
    *hosts = (struct hosts){0};
}

static bool has_name_at(const struct hosts *hosts, size_t index, const char *host)
{
    return index < hosts->count && strcmp(hosts->by_name[index].name, host) == 0;
}

bool hosts_find(const struct hosts *hosts, const char *host, int family,
                struct addr_list *addresses)
{
    struct hosts_entry key = {.name = host, .address.family = (uint16_t)family};
    size_t first = lower_bound(hosts->by_name, hosts->count, &key, compare_by_name);
    if (!has_name_at(hosts, first, host) && !(first > 0 && has_name_at(hosts, first - 1, host)))
        return false;
    size_t count = 0;
    while (count < DNS_ADDRESSES_MAX && has_name_at(hosts, first + count, host) &&
           hosts->addresses[first + count].family == family)
        count++;
    *addresses = (struct addr_list){hosts->addresses + first, count};
    return true;
}

bool hosts_has(const struct hosts *hosts, const char *host, const struct addr *address)
{
    struct addr_list addresses;
    return hosts_find(hosts, host, address->family, &addresses) &&
           addr_list_has(addresses, address);
}

bool hosts_owns_cursor(const struct hosts *hosts, const void *cursor)
{
    return (uintptr_t)cursor - (uintptr_t)hosts->by_address <
           hosts->count * sizeof *hosts->by_address;
}

const char *hosts_next_name(const struct hosts *hosts, const struct addr *address,
                            const void **cursor)
{
    const struct hosts_entry key = {.address = *address}, *last = *cursor;
    size_t next = hosts_owns_cursor(hosts, last)
                      ? (size_t)(last - hosts->by_address) + 1
                      : lower_bound(hosts->by_address, hosts->count, &key, compare_by_address);
    if (next == hosts->count || !addr_equal(&hosts->by_address[next].address, address))
        return NULL;
    *cursor = &hosts->by_address[next];
    return hosts->by_address[next].name;
}
