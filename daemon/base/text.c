#include "base/text.h"

#include <errno.h>
#include <fnmatch.h>

/* The one-shot digest loads OpenSSL's providers first, which costs `run` milliseconds to start. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

void text_escape(struct buf *out, const void *data, size_t size)
{
    const uint8_t *bytes = data;
    for (size_t i = 0; i < size; i++) {
        if (bytes[i] == '\\') {
            buf_append_text(out, "\\\\");
        } else if (bytes[i] >= ' ' && bytes[i] <= '~') {
            buf_append(out, &bytes[i], 1);
        } else {
            char escape[] = "\\x00";
            text_hex(escape + 2, &bytes[i], 1);
            buf_append_text(out, escape);
        }
    }
}

void text_hex(char *out, const void *data, size_t size)
{
    static const char digits[] = "0123456789abcdef";
    const uint8_t *bytes = data;
    for (size_t i = 0; i < size; i++) {
        out[2 * i] = digits[bytes[i] >> 4];
        out[2 * i + 1] = digits[bytes[i] & 15];
    }
    out[2 * size] = '\0';
}

bool text_matches_any(const char *text, const char *const *patterns)
{
    for (; patterns && *patterns; patterns++)
        if (fnmatch(*patterns, text, 0) == 0)
            return true;
    return false;
}

int text_sha256(char hex[SHA256_HEX_SIZE], const void *data, size_t size)
{
    SHA256_CTX context;
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (!SHA256_Init(&context) || !SHA256_Update(&context, data, size) ||
        !SHA256_Final(digest, &context))
        return -EIO;
    text_hex(hex, digest, sizeof digest);
    return 0;
}
