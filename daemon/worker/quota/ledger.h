/*
 * What has been spent, kept in a file so that it outlives the worker. A process has one ledger.
 * All workers share the file, and while one drains, two spend from the same accounts.
 *
 * The file is a header and then entries of one size, each rewritten in place. Whoever spends writes
 * first, so that a crash can lose allowance but never gain it.
 *
 * The header holds two clocks. Both start from the wall clock, and neither ever goes back:
 *
 *     steady   for rates. It counts only time that is known to have passed, which is that of the
 *              kernel's boot clock, so that setting the wall clock refills nothing.
 *     now      for durations. It also follows the wall clock forward, which alone tells
 *              how long the machine was off, or paused by a hypervisor.
 */
#pragma once

#include <stdint.h>

#include "base/map.h"
#include "policy/limits.h"

enum {
    LEDGER_ID_SIZE = 32,
    LEDGER_ENTRIES_MAX = 65536
};

/* A rate's present period. */
struct window {
    uint64_t start_ms, count;
};

struct ledger_key {
    char sandbox[LEDGER_ID_SIZE];
    char rule[LEDGER_ID_SIZE]; /* zeros for the sandbox's own limits */
};

/* As it is stored, in this machine's byte order. A free one is all zeros. */
struct ledger_entry {
    struct ledger_key key;
    uint64_t started_ms; /* when a `duration` came into force */
    uint64_t uploaded;   /* never less than the account's */
    struct window connections, requests;
    uint64_t unused[2];
};

/* One sandbox's spending under one set of limits. The ledger owns it. */
struct account {
    struct map_node node;
    uint32_t slot;             /* zero until it is first written */
    struct ledger_entry entry; /* as it was last read or written */
    uint64_t uploaded;         /* with all that other workers have written ahead */
    uint64_t concurrent;
    uint64_t reserved;    /* upload that is kept for requests under way */
    struct limits limits; /* as of the last time that it was asked for */
};

/* Takes `fd`. `boot_id` is the kernel's, or empty. -EPROTO means that the file is not a ledger. */
int ledger_open(int fd, const char *boot_id);

void ledger_close(void);

/* Keeps other workers out between a read and the write that depends on it. These nest. */
void ledger_lock(void);
void ledger_unlock(void);

/* The account, as it was last read. NULL without memory. */
struct account *ledger_account(const struct ledger_key *key);

/* Takes in what other workers have written. Writing fails if the ledger is full, too. */
int ledger_read(struct account *account);
int ledger_write(struct account *account);

/* Writes the exact figures of a sandbox's accounts, and frees them. */
void ledger_release(const char *sandbox);

/* Forgets all that a sandbox has spent. */
int ledger_erase(const char *sandbox);

uint64_t ledger_steady_ms(void);
uint64_t ledger_now_ms(void);

/* Stores the present time, from which the clocks go on after a reboot. */
void ledger_write_time(void);
