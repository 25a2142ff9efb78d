#include "cli/log/chain.h"

#include <inttypes.h>
#include <string.h>

#include "audit/format.h"

enum {
    HASH_DIGITS = SHA256_HEX_SIZE - 1
};

static const char no_hash[SHA256_HEX_SIZE] =
    "0000000000000000000000000000000000000000000000000000000000000000";

const char *chain_fault_name(enum chain_fault fault)
{
    static const char *const names[] = {
        [CHAIN_INTACT] = "intact",       [CHAIN_EDITED] = "edited",
        [CHAIN_REMOVED] = "removed",     [CHAIN_REORDERED] = "reordered",
        [CHAIN_INSERTED] = "inserted",   [CHAIN_RESTARTED] = "restarted",
        [CHAIN_TRUNCATED] = "truncated", [CHAIN_EMPTY] = "empty",
    };
    return names[fault];
}

void chain_describe_fault(struct buf *out, const struct chain *chain)
{
    if (chain->fault_position.line) {
        text_escape(out, chain->fault_position.file, strlen(chain->fault_position.file));
        buf_printf(out, ": line %" PRIu64 ", seq %" PRIu64 ": ", chain->fault_position.line,
                   chain->fault_seq);
    }
    buf_printf(out, "%s: %s", chain_fault_name(chain->fault), chain->fault_detail);
}

static void fail(struct chain *chain, enum chain_fault fault, struct position position,
                 uint64_t seq, const char *detail)
{
    chain->fault = fault;
    chain->fault_position = position;
    chain->fault_seq = seq;
    chain->fault_detail = detail;
}

static bool same(const char *hash, const char *other)
{
    return other && hash[0] && strcmp(hash, other) == 0;
}

static const char *last_hash(const struct chain *chain)
{
    return chain->records ? chain->last.hash : no_hash;
}

static void look_for_head(struct chain *chain, const char *hash, uint64_t seq)
{
    if (same(hash, chain->head)) {
        chain->head_found = true;
        chain->head_seq = seq;
    }
}

/* A crash leaves the beginning of a record, or the zeros of a block that was never written. */
static bool could_be_torn(const struct line *line)
{
    size_t size = strnlen(line->text, line->size);
    size = size < strlen(AUDIT_LINE_START) ? size : strlen(AUDIT_LINE_START);
    return !line->record && memcmp(line->text, AUDIT_LINE_START, size) == 0;
}

static void add_to_gap(struct chain *chain, const struct line *line, const struct chain_link *link)
{
    struct chain_gap *gap = &chain->gap;
    gap->last = *link;
    if (line_is_message(line)) {
        chain->messages += line->size > 0;
        return;
    }
    gap->cut_short = !gap->first.line && !line->ended && could_be_torn(line);
    if (!gap->first.line)
        gap->first = line->position;
    if (!gap->foreign.line && !could_be_torn(line))
        gap->foreign = line->position;
}

static void note_torn(struct chain *chain, struct position position)
{
    if (chain->torn++ == 0)
        chain->first_torn = position;
}

/* The record's `prev` is the hash of a line that is no record, and its `seq` is the next. */
static void link_across_torn_line(struct chain *chain, const json_t *record)
{
    const struct chain_gap *gap = &chain->gap;
    const char *anchor = field_text(record, "prev_record");
    if (gap->foreign.line && gap->foreign.line != gap->last.position.line) {
        fail(chain, CHAIN_INSERTED, gap->foreign, chain->last.seq + 1, "this line is no record");
    } else if (*anchor && chain->records && !same(anchor, chain->last.hash)) {
        fail(chain, CHAIN_EDITED, chain->last.position, chain->last.seq,
             "the record after the torn line has another hash for it");
    } else {
        note_torn(chain, gap->last.position);
        if (!*anchor && chain->records)
            chain->unlinked = gap->last.position;
    }
}

/* Notes what the line's hash would be with the right `prev`, for blame_repaired(). */
static void repair_prev(struct chain *chain, const struct line *line, const struct chain_link *link)
{
    const char *prev = memmem(line->text, line->size, link->prev, HASH_DIGITS);
    if (!prev)
        return;
    size_t before = (size_t)(prev - line->text);
    struct buf text = {0};
    buf_append(&text, line->text, before);
    buf_append_text(&text, last_hash(chain));
    buf_append(&text, prev + HASH_DIGITS, line->size - before - HASH_DIGITS);
    chain->repaired = *link;
    text_sha256(chain->repaired.hash, buf_data(&text), buf_size(&text));
    buf_free(&text);
}

/* If a later link has that hash, it was this `prev` that was edited, and not the record before. */
static void blame_repaired(struct chain *chain, const char *hash)
{
    if (same(chain->repaired.hash, hash))
        fail(chain, CHAIN_EDITED, chain->repaired.position, chain->repaired.seq,
             "its `prev` was changed");
}

/* For a record that neither follows the last one by its hash nor comes later by its number. */
static void diagnose_old_seq(struct chain *chain, const struct chain_link *link)
{
    if (link->seq == chain->last.seq && same(link->hash, chain->last.hash))
        fail(chain, CHAIN_INSERTED, link->position, link->seq, "it repeats the record before it");
    else if (link->seq == chain->last.seq && same(link->prev, chain->last.prev))
        fail(chain, CHAIN_INSERTED, chain->last.position, link->seq,
             "this record and the next claim the same place");
    else if (link->seq < chain->first_seq)
        fail(chain, CHAIN_REORDERED, link->position, link->seq,
             "it is older than the first record; give the files oldest first");
    else if (same(link->prev, no_hash))
        fail(chain, CHAIN_RESTARTED, link->position, link->seq,
             "another chain begins here; check each by itself");
    else
        fail(chain, CHAIN_INSERTED, link->position, link->seq, "its number has been used already");
}

static void diagnose(struct chain *chain, const struct line *line, const struct chain_link *link)
{
    uint64_t due = chain->last.seq + 1;
    if (same(link->prev, last_hash(chain))) {
        fail(chain, CHAIN_EDITED, link->position, due, "its `seq` was changed");
    } else if (chain->gap.first.line && link->seq >= due) {
        fail(chain, CHAIN_EDITED, chain->gap.first, due,
             "this line is no record, and the chain does not go on from it");
    } else if (link->seq > due) {
        fail(chain, CHAIN_REMOVED, link->position, due,
             chain->records ? "it is missing before this line"
                            : "the log begins in mid-chain, and not where a file began; for an "
                              "excerpt, use --partial");
    } else if (link->seq < due) {
        diagnose_old_seq(chain, link);
    } else if (chain->records) {
        fail(chain, CHAIN_EDITED, chain->last.position, chain->last.seq,
             "the next record has another hash for it");
        repair_prev(chain, line, link);
    } else {
        fail(chain, CHAIN_EDITED, link->position, due, "the first record's `prev` is not zeros");
    }
}

static void add_record(struct chain *chain, const struct line *line, const struct chain_link *link)
{
    const struct chain_gap *gap = &chain->gap;
    bool joins = !chain->records && link->seq > 1 && !same(link->prev, no_hash) &&
                 (chain->partial || field_flag(line->record, "resumed"));
    if (joins)
        chain->last.seq = link->seq - 1;

    bool due = link->seq == chain->last.seq + 1;
    if (due && same(gap->last.hash, link->prev))
        link_across_torn_line(chain, line->record);
    else if (!due || !(joins || same(link->prev, last_hash(chain))))
        diagnose(chain, line, link);
    else if (gap->cut_short)
        note_torn(chain, gap->first);
    else if (gap->first.line)
        fail(chain, CHAIN_INSERTED, gap->first, link->seq, "this line is no record");
    if (chain->fault)
        return;

    if (chain->records++ == 0) {
        chain->first_seq = link->seq;
        look_for_head(chain, link->prev, link->seq - 1);
    }
    look_for_head(chain, link->hash, link->seq);
    chain->last = *link;
    chain->gap = (struct chain_gap){0};
}

/* After a fault, later lines can only say more exactly what it was. */
static void refine(struct chain *chain, const struct chain_link *link)
{
    blame_repaired(chain, link->prev);
    if (chain->fault == CHAIN_REMOVED && link->seq == chain->fault_seq &&
        same(link->prev, last_hash(chain)))
        fail(chain, CHAIN_REORDERED, chain->fault_position, link->seq,
             "it belongs on this line, and comes later");
}

int chain_add(void *context, const struct line *line)
{
    struct chain *chain = context;
    struct chain_link link = {.position = line->position, .seq = field_number(line->record, "seq")};
    const char *prev = field_text(line->record, "prev");
    bool is_record = link.seq > 0 && strlen(prev) == HASH_DIGITS;
    if (is_record)
        memcpy(link.prev, prev, HASH_DIGITS);
    /* If this fails the hash stays empty, and equals nothing. */
    text_sha256(link.hash, line->text, line->size);

    if (chain->fault)
        refine(chain, &link);
    else if (is_record)
        add_record(chain, line, &link);
    else
        add_to_gap(chain, line, &link);
    return 0;
}

bool chain_finish(struct chain *chain)
{
    const struct chain_gap *gap = &chain->gap;
    if (chain->fault)
        blame_repaired(chain, chain->head);
    else if (!chain->records)
        fail(chain, CHAIN_EMPTY, (struct position){0}, 0, "no line is an audit record");
    else if (gap->first.line && !gap->cut_short)
        fail(chain, CHAIN_EDITED, gap->first, chain->last.seq + 1, "this line is no record");
    else if (chain->head && !chain->head_found)
        fail(chain, CHAIN_TRUNCATED, chain->last.position, chain->last.seq,
             "the head is not in the chain: records after this one were removed, this one was "
             "edited, or the chain was made anew");
    else if (gap->cut_short)
        note_torn(chain, gap->first);
    return !chain->fault;
}
