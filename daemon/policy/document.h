/*
 * One YAML file, read as a stream of events. No tree is built and no alias is followed, so the
 * cost is that of the text. Every failure appends "FILE:LINE: cause" to `error`.
 */
#pragma once

#include <yaml.h>

#include "base/buf.h"

/* How messages speak of a file: "policy", a key that shows what one looks like, and advice. */
struct document_kind {
    const char *noun, *typical_key, *if_empty;
    bool is_argument; /* not a file, so its messages have no line number */
};

struct document {
    const struct document_kind *kind;
    const char *name;
    const struct buf *text;
    struct buf *error;
    yaml_parser_t parser;
    yaml_event_t event; /* the current one */
    bool starts_line;   /* the one before it was on an earlier line */
};

/* Called at the first event of a value, or at a key. It returns at the value's last event. */
typedef int document_visitor(struct document *document, void *context);

/* Calls `on_key` for each key of the mapping that must be the text's only document. */
int document_read(const struct document_kind *kind, const char *name, const struct buf *text,
                  struct buf *error, document_visitor *on_key, void *context);

int document_next(struct document *document);
int document_each_key(struct document *document, document_visitor *on_key, void *context);

/* Steps from a known key to its value. `*seen` has a bit for the `position` of each key so far. */
int document_enter(struct document *document, const char *name, unsigned *seen, size_t position);

/* A single value counts as a list of one, and no value as an empty list. */
int document_each_item(struct document *document, document_visitor *on_item, void *context);

/* The current scalar, trimmed, which the caller may change; NULL for any other event or a null. */
char *document_scalar(struct document *document);

/* The same, not trimmed. */
char *document_exact(struct document *document);

size_t document_line(const struct document *document);

/* Gives the caller "FILE:LINE" for the current event, safe for a terminal. */
int document_source(const struct document *document, char **source);

/* Returns -EINVAL. */
int document_fail(struct document *document, size_t line, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Passes `result` on, reporting and freeing its `cause`. */
int document_report(struct document *document, size_t line, int result, struct buf *cause);
