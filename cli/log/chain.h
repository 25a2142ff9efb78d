/*
 * Checks a log's hash chain, line by line, in constant memory and without I/O.
 *
 * The first broken link decides where the fault is. Later lines can only refine its kind: a
 * missing record may turn up, and the next link tells which of two records was edited.
 */
#pragma once

#include "base/text.h"
#include "cli/log/reader.h"

enum chain_fault {
    CHAIN_INTACT,
    CHAIN_EDITED,
    CHAIN_REMOVED,
    CHAIN_REORDERED,
    CHAIN_INSERTED,
    CHAIN_RESTARTED, /* another chain begins */
    CHAIN_TRUNCATED, /* the head is not in it */
    CHAIN_EMPTY,
};

struct chain_link {
    struct position position;
    uint64_t seq;
    char hash[SHA256_HEX_SIZE], prev[SHA256_HEX_SIZE];
};

/* The lines since the last record that are not records. */
struct chain_gap {
    struct chain_link last;
    struct position first;   /* that is not a message */
    struct position foreign; /* the first that a crash could not have left */
    bool cut_short;          /* `first` is the only one, and its file ends in the middle of it */
};

/* Set the first two members, or neither, and zero the rest. It owns nothing. */
struct chain {
    const char *head; /* a hash that must be in the chain, in lower case */
    bool partial;     /* it may begin at any record */

    enum chain_fault fault;
    struct position fault_position;
    uint64_t fault_seq;
    const char *fault_detail;

    /* These describe the chain up to the fault. */
    uint64_t records, first_seq, messages, torn;
    struct chain_link last;
    struct position first_torn;
    struct position unlinked; /* the last torn line that no link reaches across */
    bool head_found;
    uint64_t head_seq;

    struct chain_gap gap;
    struct chain_link repaired; /* the record after a broken link, had its `prev` been right */
};

/* A line_visitor for a struct chain. It never fails. */
int chain_add(void *context, const struct line *line);

/* Call it once, after the last line. Returns whether the chain is intact. */
bool chain_finish(struct chain *chain);

/* The public spelling, such as "edited". */
const char *chain_fault_name(enum chain_fault fault);

/* Appends the fault, as in "FILE: line 9, seq 7: edited: ...". */
void chain_describe_fault(struct buf *out, const struct chain *chain);
