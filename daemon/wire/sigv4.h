/* AWS Signature Version 4, as the IAM user guide and the S3 API reference describe it. */
#pragma once

#include "base/text.h"
#include "wire/http.h"
#include "wire/reader.h"

enum {
    SIGV4_WORD_SIZE = 64,
    SIGV4_TIME_SIZE = sizeof "20260101T000000Z",
    SIGV4_KEY_BYTES = 32,
};

/* One request's. The caller sets `time`, and wipes it all when it is done. */
struct sigv4 {
    char region[SIGV4_WORD_SIZE], service[SIGV4_WORD_SIZE];
    char time[SIGV4_TIME_SIZE];
    uint8_t key[SIGV4_KEY_BYTES];
    char signature[SHA256_HEX_SIZE]; /* the last one made */
    bool is_past_chunks;
    struct buf trailer;
};

struct sigv4_keys {
    const char *id, *secret, *token; /* `token` may be empty */
};

/* Takes the region and service from a client's Authorization. False if it is no such header. */
bool sigv4_read_scope(struct sigv4 *signer, const char *authorization);

/*
 * Adds X-Amz-Date to a request that has no Authorization, and then the secret fields, whose number
 * it returns; or -ENOMEM. `payload` is the hash of the body, or the word that stands for it.
 */
int sigv4_sign(struct sigv4 *signer, struct http_head *request, const char *payload,
               struct sigv4_keys keys);

/*
 * Moves each whole chunk of a signed aws-chunked body from `in` to `out`, with a new signature of
 * the same length. Returns NULL, or what is wrong with the body.
 */
const char *sigv4_sign_chunks(struct sigv4 *signer, struct buf *in, struct buf *out);
