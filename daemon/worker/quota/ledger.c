#include "worker/quota/ledger.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "base/macros.h"
#include "sys/loop.h"

#define MAGIC "postern budgets 1\n"

enum {
    ENTRIES_PER_READ = 128,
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
    unsigned lock_depth;
    bool has_header;
} ledger = {.fd = -1};

void ledger_lock(void)
{
    if (ledger.lock_depth++ == 0)
        flock(ledger.fd, LOCK_EX);
}

void ledger_unlock(void)
{
    if (--ledger.lock_depth == 0)
        flock(ledger.fd, LOCK_UN);
}

/* A part of an entry is a write that failed, after which nothing was spent. */
static ssize_t read_slots(uint32_t first, void *data, size_t count)
{
    const size_t whole = sizeof(struct ledger_entry);
    ssize_t size = pread(ledger.fd, data, count * whole, (off_t)(first * whole));
    return size < 0 ? -errno : size / (ssize_t)whole;
}

/* Visits the entries until `visit` returns true. Returns that slot, or the first past the end. */
static int64_t scan(bool (*visit)(uint32_t slot, const struct ledger_entry *entry, void *context),
                    void *context)
{
    struct ledger_entry entries[ENTRIES_PER_READ];
    uint32_t slot = 1;
    ssize_t count;
    while (slot <= LEDGER_ENTRIES_MAX && (count = read_slots(slot, entries, ENTRIES_PER_READ))) {
        if (count < 0)
            return count;
        for (const struct ledger_entry *entry = entries; entry < entries + count; entry++, slot++)
            if (visit(slot, entry, context))
                return slot;
    }
    return slot;
}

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
    struct header stored;
    ledger_lock();
    if (read_slots(0, &stored, 1) == 1)
        ledger.header.lead_ms = MAX(ledger.header.lead_ms, stored.lead_ms);
    ledger.header.steady_ms = ledger_steady_ms();
    int error = write_slot(0, &ledger.header);
    ledger_unlock();
    ledger.has_header |= !error;
    return error;
}

void ledger_write_time(void)
{
    if (ledger.has_header)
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

static bool note_time(uint32_t slot, const struct ledger_entry *entry, void *context)
{
    (void)slot;
    uint64_t *latest = context;
    *latest = MAX(*latest, MAX(entry->started_ms, entry->requests.start_ms));
    return false;
}

/* The latest time that a ledger without clocks is known to have seen. */
static uint64_t latest_ms(void)
{
    uint64_t latest = wall_ms();
    scan(note_time, &latest);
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

static bool has_key(uint32_t slot, const struct ledger_entry *entry, void *key)
{
    (void)slot;
    return memcmp(&entry->key, key, sizeof entry->key) == 0;
}

static bool is_free(uint32_t slot, const struct ledger_entry *entry, void *context)
{
    (void)slot, (void)context;
    return !entry->key.sandbox[0];
}

int ledger_write(struct account *account)
{
    ledger_lock();
    int error = ledger.has_header ? 0 : write_header();
    int64_t slot = account->slot ? account->slot : scan(is_free, NULL);
    if (!error)
        error = slot < 0 ? (int)slot : slot > LEDGER_ENTRIES_MAX ? -ENOSPC : 0;
    if (!error && !(error = write_slot((uint32_t)slot, &account->entry)))
        account->slot = (uint32_t)slot;
    ledger_unlock();
    return error;
}

/* A short period is never written, so the one in memory may be the later. */
static void merge(struct window *own, struct window stored)
{
    if (stored.start_ms > own->start_ms ||
        (stored.start_ms == own->start_ms && stored.count > own->count))
        *own = stored;
}

static void clear(struct account *account)
{
    account->entry = (struct ledger_entry){.key = account->entry.key};
    account->uploaded = account->slot = 0;
}

int ledger_read(struct account *account)
{
    struct ledger_entry stored, *own = &account->entry;
    ssize_t count = account->slot ? read_slots(account->slot, &stored, 1) : 0;
    if (count == 0 || (count > 0 && !has_key(0, &stored, &own->key))) {
        if (account->slot)
            clear(account);
        int64_t slot = scan(has_key, &own->key);
        count = slot < 0 ? (ssize_t)slot
                         : read_slots((uint32_t)slot, &stored, slot <= LEDGER_ENTRIES_MAX);
        account->slot = count > 0 ? (uint32_t)slot : 0;
    }
    if (count <= 0)
        return (int)count;
    uint64_t ahead = own->uploaded - MIN(account->uploaded, own->uploaded);
    account->uploaded = stored.uploaded - MIN(ahead, stored.uploaded);
    own->uploaded = stored.uploaded;
    own->started_ms = stored.started_ms;
    merge(&own->connections, stored.connections);
    merge(&own->requests, stored.requests);
    return 0;
}

static struct account *account_of(struct map_node *node)
{
    return node ? CONTAINER_OF(node, struct account, node) : NULL;
}

// NOLINTBEGIN(clang-analyzer-unix.Malloc): the analyser does not see that the map keeps accounts.
struct account *ledger_account(const struct ledger_key *key)
{
    struct account *account = account_of(map_find(&ledger.accounts, key, sizeof *key));
    if (account || !(account = calloc(1, sizeof *account)))
        return account;
    account->entry.key = *key;
    if (ledger_read(account) == 0 &&
        map_insert(&ledger.accounts, &account->node, &account->entry.key, sizeof *key) == 0)
        return account;
    free(account);
    return NULL;
}

// NOLINTEND(clang-analyzer-unix.Malloc)

static bool is_of(const struct ledger_entry *entry, const char *sandbox)
{
    return memcmp(entry->key.sandbox, sandbox, LEDGER_ID_SIZE) == 0;
}

void ledger_release(const char *sandbox)
{
    map_each (node, &ledger.accounts) {
        struct account *account = account_of(node);
        if (!is_of(&account->entry, sandbox))
            continue;
        ledger_lock();
        if (ledger_read(account) == 0 && account->entry.uploaded != account->uploaded) {
            account->entry.uploaded = account->uploaded;
            ledger_write(account);
        }
        ledger_unlock();
        map_remove(&ledger.accounts, node);
        free(account);
    }
}

struct erasure {
    const char *sandbox;
    int error;
};

static bool erase(uint32_t slot, const struct ledger_entry *entry, void *context)
{
    struct erasure *erasure = context;
    return is_of(entry, erasure->sandbox) && (erasure->error = write_slot(slot, &free_entry));
}

int ledger_erase(const char *sandbox)
{
    struct erasure erasure = {.sandbox = sandbox};
    ledger_lock();
    int64_t end = scan(erase, &erasure);
    ledger_unlock();
    map_each (node, &ledger.accounts)
        if (is_of(&account_of(node)->entry, sandbox))
            clear(account_of(node));
    return end < 0 ? (int)end : erasure.error;
}

int ledger_open(int fd, const char *boot_id)
{
    ledger.fd = fd;
    ledger_lock();
    struct header stored;
    ssize_t size = pread(fd, &stored, sizeof stored, 0);
    int error = size < 0 ? -errno : 0;
    if (!error && memcmp(&stored, &new_header, MIN((size_t)size, sizeof MAGIC)) != 0)
        error = -EPROTO;
    ledger.has_header = !error && size == sizeof stored;
    ledger.header = ledger.has_header ? stored : new_header;
    if (!error)
        resume_clocks(boot_id);
    ledger_unlock();
    return error;
}

void ledger_close(void)
{
    ledger_write_time();
    map_free(&ledger.accounts);
    if (ledger.fd >= 0)
        close(ledger.fd);
    ledger.fd = -1;
    ledger.has_header = false;
}
