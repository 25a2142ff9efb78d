#include "ipc/credential.h"

#include <openssl/evp.h>

void credential_encode_base64(struct buf *out, const struct buf *bytes)
{
    out->failed |= bytes->failed;
    uint8_t *room = buf_reserve(out, EVP_ENCODE_LENGTH(buf_size(bytes)));
    if (room)
        buf_commit(out, (size_t)EVP_EncodeBlock(room, buf_data(bytes), (int)buf_size(bytes)));
}

void credential_encode_basic(struct buf *out, const char *username, const char *password)
{
    struct buf pair = BUF_SECRET;
    buf_printf(&pair, "%s:", username);
    buf_append_text(&pair, password);
    credential_encode_base64(out, &pair);
    buf_free(&pair);
}

void credential_format(struct buf *out, const struct credential *credential, const char *value)
{
    out->secret = true;
    if (credential->username) {
        buf_append_text(out, "Basic ");
        credential_encode_basic(out, credential->username, value);
    } else {
        buf_append_text(out, credential->prefix);
        buf_append_text(out, value);
    }
}
