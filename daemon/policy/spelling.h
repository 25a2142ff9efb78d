/*
 * What the parsers of policies and plans share: names and address ranges as people type and paste
 * them, and ways to keep what was read. Failures are explained in `cause`.
 */
#pragma once

#include "base/buf.h"
#include "policy/wildcard.h"
#include "wire/addr.h"
#include "wire/name.h"

/* Cuts white space, Unicode's too, from both ends, in place. */
char *spelling_trim(char *text);

/* Takes true, false, yes and no, and returns whether it was one of them. */
bool spelling_flag(bool *flag, const char *text);

/* Whether the text is meant as an address or range, be it a valid one or not. */
bool spelling_is_address(const char *text);

/* International names become A-labels. */
int spelling_name(char name[NAME_SIZE], const char *text, struct buf *cause);

/* A name or a pattern. One with an inner `*` must be ASCII. */
int spelling_pattern(char pattern[PATTERN_SIZE], const char *text, struct buf *cause);

/* ADDR or ADDR/BITS, IPv6 with or without brackets. Refuses a range with host bits set. */
int spelling_cidr(struct cidr *cidr, const char *text, struct buf *cause);

/* Appends the path of `name`, which is relative to the file `parent` that names it. */
void spelling_join_path(struct buf *out, const char *parent, const char *name);

/* Appends the message to `cause` and returns -EINVAL. */
int refuse(struct buf *cause, const char *format, ...) PRINTF_LIKE(2, 3);

/*
 * Makes room for one more item, or returns NULL. The capacity is the next power of two, so it need
 * not be kept.
 */
void *grow(void *items, size_t count, size_t item_size);

/* Each frees `text`, and gives the caller a string: its copy, or its SHA-256 in hex. */
int take_text(char **copy, struct buf *text);
int take_digest(char **digest, struct buf *text);

/* Either may be NULL. */
bool same_text(const char *a, const char *b);
