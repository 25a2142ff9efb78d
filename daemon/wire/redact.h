/*
 * Blanks secrets in a stream of bytes. Each byte of a match becomes '*', so no length changes. Any
 * byte of a secret may be escaped, as in a URL, JSON or HTML.
 */
#pragma once

#include "base/buf.h"

enum {
    REDACT_SECRET_MIN = 6 /* a shorter one would match ordinary data by chance, and is ignored */
};

/* A zeroed redactor has no secret. An allocation that failed marks the output as failed. */
struct redactor {
    struct buf secrets; /* each ends with a NUL */
    size_t reach;       /* no spelling of any is longer */
    bool begins[256];   /* the bytes that a match can start with */
    struct buf held;    /* taken, and not yet released */
    size_t settled;     /* how much of `held` can be part of no further match */
};

void redactor_add(struct redactor *redactor, const char *secret);

/* For bytes that stand alone, such as a head. It does not touch the stream. */
void redactor_blank(const struct redactor *redactor, void *data, size_t size);

void redactor_take(struct redactor *redactor, const void *data, size_t size);

/*
 * If only a true beginning of a secret were held back, whoever can place text in the stream could
 * guess the secret a byte at a time, by watching where the pieces end. So a last word is held
 * whatever it is, for as long as more bytes can be expected soon.
 */
enum release {
    RELEASE_WORDS,   /* all but a last word, and what could begin a secret */
    RELEASE_SETTLED, /* all but what could begin a secret */
    RELEASE_ALL,     /* the stream has ended; another may follow */
};

/* Moves held bytes to `out`. */
void redactor_release(struct redactor *redactor, enum release how, struct buf *out);
void redactor_free(struct redactor *redactor);
