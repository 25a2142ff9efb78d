/*
 * What a process's arguments and variables say about the ports that it means to use. A denied
 * lookup carries no port, so this is how advice learns one. The workload writes all of it: a clue
 * only ever shapes a hint, and no verdict depends on one.
 *
 * Arguments and variables hold secrets, so a clue keeps only a hash of a host's name, and a port.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    CLUES_MAX = 32
};

enum clue_use {
    CLUE_NONE,
    CLUE_WEB,    /* TLS or HTTP; a zero port is 443 or 80 */
    CLUE_TCP,    /* any other stream */
    CLUE_LOOKUP, /* the program only asks DNS */
};

struct clue {
    uint32_t host_hash;
    uint8_t host_size; /* zero for any host */
    uint8_t use;       /* enum clue_use */
    uint16_t port;
};

/* Plain data, the most telling first. */
struct clues {
    size_t count;
    struct clue items[CLUES_MAX];
};

/* Strings one after another, as in /proc/PID/cmdline. A last one without its NUL is ignored. */
struct clue_source {
    const char *text;
    size_t size;
};

void clues_read(struct clues *clues, struct clue_source arguments, struct clue_source variables);

/* The first clue about `host`, or about a name that a search list would expand to it. */
struct clue clues_find(const struct clues *clues, const char *host);
