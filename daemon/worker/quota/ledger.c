#include "worker/quota/ledger.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "base/buf.h"
#include "sys/loop.h"

#define MAGIC "postern budgets 1\n"

enum {
    STEP_MS = 1000 /* the wall clock is followed in steps of this size or more */
};

/* Stored in place of the first entry. In a ledger without clocks, all but `magic` is zero. */
struct header {
    char magic[32];
    char boot_id[64];
    uint64_t steady_ms; /* when this was written */
    uint64_t offset_ms; /* from that boot's clock to the steady one, modulo 2^64 */
    uint64_t lead_ms;   /* of ledger_now_ms() over the steady clock */
    uint64_t unused;
};

_Static_assert(sizeof(struct header) == sizeof(struct ledger_entry), "a header fills one slot");

static const struct header new_header = {.magic = MAGIC};
static const struct ledger_entry free_entry;

static struct {
    int fd;
    struct header header;
    struct map accounts;
    uint32_t slot_count;   /* the header's too */
    struct buf free_slots; /* of uint32_t */
} ledger = {.fd = -1};

static int write_slot(uint32_t slot, const void *data)
{
    const ssize_t whole = sizeof(struct ledger_entry);
    ssize_t size = pwrite(ledger.fd, data, whole, (off_t)slot * whole);
    if (size < 0)
        return -errno;
    return size == whole ? 0 : -ENOSPC;
}

static int write_header(void)
{
    ledger.header.steady_ms = ledger_steady_ms();
    return write_slot(0, &ledger.header);
}

void ledger_write_time(void)
{
    if (ledger.slot_count > 0)
        write_header();
}

static uint64_t wall_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

uint64_t ledger_steady_ms(void)
{
    return loop_now_ms() + ledger.header.offset_ms;
}

uint64_t ledger_now_ms(void)
{
    uint64_t wall = wall_ms(), now = ledger_steady_ms() + ledger.header.lead_ms;
    if (wall < now + STEP_MS)
        return now;
    ledger.header.lead_ms += wall - now;
    ledger_write_time();
    return wall;
}

/* The latest time that a ledger without clocks is known to have seen. */
static uint64_t latest_ms(void)
{
    uint64_t latest = wall_ms();
    map_each (node, &ledger.accounts) {
        const struct ledger_entry *entry = &CONTAINER_OF(node, struct account, node)->entry;
        latest = MAX(latest, MAX(entry->started_ms, entry->requests.start_ms));
    }
    return latest;
}

/* The boot clock starts again with the machine, and may differ in another time namespace. */
static void resume_clocks(const char *boot_id)
{
    struct header *header = &ledger.header;
    if (!header->steady_ms)
        header->steady_ms = latest_ms();
    bool same_boot = *boot_id && strncmp(header->boot_id, boot_id, sizeof header->boot_id) == 0;
    if (!same_boot || (int64_t)(ledger_steady_ms() - header->steady_ms) < 0)
        header->offset_ms = header->steady_ms - loop_now_ms();
    (void)snprintf(header->boot_id, sizeof header->boot_id, "%s", boot_id);
    ledger_write_time();
}

int ledger_write(const struct account *account)
{
    return write_slot(account->slot, &account->entry);
}

static struct account *account_of(struct map_node *node)
{
    return node ? CONTAINER_OF(node, struct account, node) : NULL;
}

struct account *ledger_find(const struct ledger_key *key)
{
    return account_of(map_find(&ledger.accounts, key, sizeof *key));
}

static struct account *insert(const struct ledger_entry *entry, uint32_t slot)
{
    struct account *account = calloc(1, sizeof *account);
    if (!account)
        return NULL;
    *account = (struct account){.slot = slot, .entry = *entry, .uploaded = entry->uploaded};
    if (map_insert(&ledger.accounts, &account->node, &account->entry.key, sizeof entry->key) == 0)
        return account;
    free(account);
    return NULL;
}

static void release_slot(uint32_t slot)
{
    buf_append(&ledger.free_slots, &slot, sizeof slot);
}

struct account *ledger_add(const struct ledger_key *key)
{
    if (ledger.slot_count == 0 && write_header() == 0)
        ledger.slot_count = 1;
    uint32_t slot = ledger.slot_count;
    if (buf_size(&ledger.free_slots) > 0) {
        memcpy(&slot, buf_data(&ledger.free_slots), sizeof slot);
        buf_consume(&ledger.free_slots, sizeof slot);
    } else if (slot == 0 || slot > LEDGER_ENTRIES_MAX) {
        return NULL;
    } else {
        ledger.slot_count++;
    }
    struct account *account = insert(&(struct ledger_entry){.key = *key}, slot);
    if (!account)
        release_slot(slot);
    return account;
}

struct account *ledger_next(const char *sandbox, const struct account *account)
{
    struct account *next = account_of(map_next(&ledger.accounts, account ? &account->node : NULL));
    while (next && memcmp(next->entry.key.sandbox, sandbox, LEDGER_ID_SIZE) != 0)
        next = account_of(map_next(&ledger.accounts, &next->node));
    return next;
}

void ledger_remove(struct account *account)
{
    write_slot(account->slot, &free_entry);
    release_slot(account->slot);
    map_remove(&ledger.accounts, &account->node);
    free(account);
}

// NOLINTBEGIN(clang-analyzer-unix.Malloc): the analyser does not see that the map keeps accounts.
int ledger_open(int fd, const char *boot_id)
{
    ledger.fd = fd;
    ledger.header = new_header;
    for (uint32_t slot = 0; slot <= LEDGER_ENTRIES_MAX; slot++) {
        struct ledger_entry entry;
        ssize_t size = pread(fd, &entry, sizeof entry, (off_t)slot * (off_t)sizeof entry);
        if (size < 0)
            return -errno;
        if (slot == 0 && memcmp(&entry, &new_header, MIN((size_t)size, sizeof MAGIC)) != 0)
            return -EPROTO;
        /* A part of an entry is a write that failed, after which nothing was spent. */
        if (size != sizeof entry)
            break;
        ledger.slot_count = slot + 1;
        if (slot == 0)
            memcpy(&ledger.header, &entry, sizeof entry);
        else if (!entry.key.sandbox[0] || ledger_find(&entry.key))
            release_slot(slot);
        else if (!insert(&entry, slot))
            return -ENOMEM;
    }
    resume_clocks(boot_id);
    return 0;
}

// NOLINTEND(clang-analyzer-unix.Malloc)

void ledger_close(void)
{
    ledger_write_time();
    map_each (node, &ledger.accounts) {
        struct account *account = account_of(node);
        if (account->entry.uploaded != account->uploaded) {
            account->entry.uploaded = account->uploaded;
            ledger_write(account);
        }
        free(account);
    }
    map_free(&ledger.accounts);
    buf_free(&ledger.free_slots);
    if (ledger.fd >= 0)
        close(ledger.fd);
    ledger.fd = -1;
    ledger.slot_count = 0;
}
