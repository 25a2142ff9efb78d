#include "wire/sigv4.h"

#include <ctype.h>
#include <errno.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/param.h>

#include "wire/query.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define CHUNK_MAX_BYTES (8 * MIB)
#define CHUNK_MARK ";chunk-signature="
#define TRAILER_MARK "x-amz-trailer-signature:"
#define NOT_CHUNKS "the body is not aws-chunked, in signed chunks of up to 8 MiB"

enum {
    DATE_DIGITS = 8,
    SIGNATURE_DIGITS = SHA256_HEX_SIZE - 1,
    LINE_SIZE = 256,
};

bool sigv4_read_scope(struct sigv4 *signer, const char *authorization)
{
    int end = 0;
    (void)sscanf(authorization,
                 ALGORITHM
                 " Credential=%*[^/]/%*8[0-9]/%63[-a-z0-9]/%63[-a-zA-Z0-9]/aws4_request%n",
                 signer->region, signer->service, &end);
    return end > 0;
}

static void append_encoded(struct buf *out, const uint8_t *text, size_t size, const char *kept)
{
    for (size_t i = 0; i < size; i++)
        buf_printf(out, isalnum(text[i]) || (text[i] && strchr(kept, text[i])) ? "%c" : "%%%02X",
                   text[i]);
}

/* S3 signs a path encoded once, and every other service one that is encoded twice. */
static void append_path(struct buf *out, const struct sigv4 *signer,
                        const struct http_head *request)
{
    static const char *const s3[] = {"s3", "s3-outposts", "s3-object-lambda", "s3express", NULL};
    struct reader target = path_of(request);
    struct buf path = {0};
    buf_append(&path, target.data, target.size);
    if (text_matches_any(signer->service, s3) && buf_size(&path) > 0)
        path.end = percent_decode((char *)path.memory, path.end);
    append_encoded(out, buf_data(&path), buf_size(&path), "-._~/");
    out->failed |= path.failed;
    buf_free(&path);
}

static int compare_names(const void *left, const void *right)
{
    const struct http_field *a = left, *b = right;
    int order = strcasecmp(a->name, b->name);
    return order ? order : (a->name > b->name) - (a->name < b->name);
}

static int compare_parameters(const void *left, const void *right)
{
    const struct http_field *a = left, *b = right;
    int order = strcmp(a->name, b->name);
    return order ? order : strcmp(a->value, b->value);
}

/* Fills `sorted` with a struct http_field for each, and returns how many there are. */
static size_t sort_fields(struct buf *sorted, const struct buf *fields,
                          int (*compare)(const void *, const void *))
{
    for (struct http_field field = {0}; http_fields_next(fields, &field);)
        buf_append(sorted, &field, sizeof field);
    sorted->failed |= fields->failed;
    size_t count = buf_size(sorted) / sizeof(struct http_field);
    if (count > 0)
        qsort(sorted->memory, count, sizeof(struct http_field), compare);
    return count;
}

static void append_query(struct buf *out, const struct http_head *request)
{
    struct buf name = {0}, value = {0}, encoded = {0}, sorted = {0};
    for (struct reader query = query_of(request); query_next(&query, &name, &value);) {
        append_encoded(&encoded, buf_data(&name), buf_size(&name), "-._~");
        buf_append(&encoded, "", 1);
        append_encoded(&encoded, buf_data(&value), buf_size(&value), "-._~");
        buf_append(&encoded, "", 1);
    }
    size_t count = sort_fields(&sorted, &encoded, compare_parameters);
    const struct http_field *each = (const void *)buf_data(&sorted);
    for (size_t i = 0; i < count; i++)
        buf_printf(out, "%s%s=%s", i ? "&" : "", each[i].name, each[i].value);
    out->failed |= name.failed || value.failed || sorted.failed;
    buf_free(&name);
    buf_free(&value);
    buf_free(&encoded);
    buf_free(&sorted);
}

static void append_lower(struct buf *out, const char *text)
{
    for (; *text; text++)
        buf_append(out, &(char){(char)tolower((unsigned char)*text)}, 1);
}

/* The Host is always signed, so that the signature is of no use at another. */
static void append_headers(struct buf *out, struct buf *names, const struct http_head *request)
{
    struct buf chosen = BUF_SECRET, sorted = {0};
    http_fields_add(&chosen, "host", request->authority);
    for (struct http_field field = {0}; http_fields_next(&request->fields, &field);)
        if (strncasecmp(field.name, "x-amz", 5) == 0 ||
            strcasecmp(field.name, "content-type") == 0 ||
            strcasecmp(field.name, "content-md5") == 0)
            http_fields_add(&chosen, field.name, field.value);
    size_t count = sort_fields(&sorted, &chosen, compare_names);
    const struct http_field *each = (const void *)buf_data(&sorted);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && strcasecmp(each[i - 1].name, each[i].name) == 0) {
            buf_append_text(out, ",");
        } else {
            buf_append_text(names, i ? ";" : "");
            append_lower(names, each[i].name);
            buf_append_text(out, "\n");
            append_lower(out, each[i].name);
            buf_append_text(out, ":");
        }
        for (const char *c = each[i].value; *c; c++)
            if (!isblank((unsigned char)c[0]) || !isblank((unsigned char)c[1]))
                buf_append(out, isblank((unsigned char)*c) ? " " : c, 1);
    }
    out->failed |= sorted.failed;
    buf_free(&chosen);
    buf_free(&sorted);
}

static bool mac(uint8_t out[SIGV4_KEY_BYTES], const void *key, size_t key_size, const char *text)
{
    return HMAC(EVP_sha256(), key, (int)key_size, (const uint8_t *)text, strlen(text), out, NULL);
}

static bool derive_key(struct sigv4 *signer, const char *secret)
{
    char date[DATE_DIGITS + 1] = "";
    memcpy(date, signer->time, DATE_DIGITS);
    struct buf first = BUF_SECRET;
    buf_append_text(&first, "AWS4");
    buf_append_text(&first, secret);
    bool derived = !first.failed && mac(signer->key, buf_data(&first), buf_size(&first), date);
    const char *parts[] = {signer->region, signer->service, "aws4_request"};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        derived = derived && mac(signer->key, signer->key, sizeof signer->key, parts[i]);
    buf_free(&first);
    return derived;
}

static void append_scope(struct buf *out, const struct sigv4 *signer)
{
    buf_printf(out, "%.*s/%s/%s/aws4_request", DATE_DIGITS, signer->time, signer->region,
               signer->service);
}

/* With a `variant`, the signature follows from the one before. */
static bool sign(struct sigv4 *signer, const char *variant, const uint8_t *data, size_t size)
{
    struct buf text = {0};
    char hash[SHA256_HEX_SIZE] = "";
    uint8_t signature[SIGV4_KEY_BYTES] = {0};
    buf_printf(&text, ALGORITHM "%s\n%s\n", variant, signer->time);
    append_scope(&text, signer);
    if (*variant)
        buf_printf(&text, "\n%s", signer->signature);
    if (strcmp(variant, "-PAYLOAD") == 0 && text_sha256(hash, "", 0) == 0)
        buf_printf(&text, "\n%s", hash);
    bool made = text_sha256(hash, data, size) == 0;
    buf_printf(&text, "\n%s", hash);
    made = made && mac(signature, signer->key, sizeof signer->key, buf_text(&text)) && !text.failed;
    text_hex(signer->signature, signature, sizeof signature);
    buf_free(&text);
    return made;
}

static bool is_replaced(const char *name, const void *unused)
{
    (void)unused;
    return strcasecmp(name, "x-amz-date") == 0 || strcasecmp(name, "x-amz-security-token") == 0;
}

int sigv4_sign(struct sigv4 *signer, struct http_head *request, const char *payload,
               struct sigv4_keys keys)
{
    struct buf *fields = &request->fields;
    http_fields_drop(fields, is_replaced, NULL);
    fields->secret = true;
    http_fields_add(fields, "X-Amz-Date", signer->time);
    if (*keys.token)
        http_fields_add(fields, "X-Amz-Security-Token", keys.token);

    struct buf canonical = BUF_SECRET, names = {0}, header = BUF_SECRET;
    buf_printf(&canonical, "%s\n", request->method);
    append_path(&canonical, signer, request);
    buf_append_text(&canonical, "\n");
    append_query(&canonical, request);
    append_headers(&canonical, &names, request);
    buf_printf(&canonical, "\n\n%s\n%s", buf_text(&names), payload);
    bool made = derive_key(signer, keys.secret) &&
                sign(signer, "", buf_data(&canonical), buf_size(&canonical));
    buf_printf(&header, ALGORITHM " Credential=%s/", keys.id);
    append_scope(&header, signer);
    buf_printf(&header, ", SignedHeaders=%s, Signature=%s", buf_text(&names), signer->signature);
    http_fields_add(fields, "Authorization", buf_text(&header));
    made &= !canonical.failed && !names.failed && !header.failed && !fields->failed;
    buf_free(&canonical);
    buf_free(&names);
    buf_free(&header);
    return made ? 1 + (*keys.token != '\0') : -ENOMEM;
}

/* `size` is that of the line with its end. Each returns how many bytes it has used, or -1. */
static ssize_t sign_chunk(struct sigv4 *signer, const char *line, size_t size, struct reader in,
                          struct buf *out)
{
    size_t digits = strspn(line, "0123456789abcdefABCDEF"), data_size = strtoul(line, NULL, 16);
    size_t start = digits + strlen(CHUNK_MARK);
    if (digits == 0 || data_size > CHUNK_MAX_BYTES || strlen(line) != start + SIGNATURE_DIGITS ||
        strncmp(line + digits, CHUNK_MARK, strlen(CHUNK_MARK)) != 0)
        return -1;
    size_t total = size + data_size + (data_size ? strlen("\r\n") : 0);
    if (in.size < total)
        return 0;
    out->failed |= !sign(signer, "-PAYLOAD", in.data + size, data_size);
    buf_append(out, line, start);
    buf_append_text(out, signer->signature);
    buf_append(out, in.data + strlen(line), total - strlen(line));
    signer->is_past_chunks = data_size == 0;
    return (ssize_t)total;
}

static ssize_t sign_trailer(struct sigv4 *signer, const char *line, size_t size, struct reader in,
                            struct buf *out)
{
    struct buf *trailer = &signer->trailer;
    size_t used = 0;
    if (strncasecmp(line, TRAILER_MARK, strlen(TRAILER_MARK)) == 0) {
        used = strlen(TRAILER_MARK) + SIGNATURE_DIGITS;
        if (strlen(line) != used)
            return -1;
        out->failed |= !sign(signer, "-TRAILER", buf_data(trailer), buf_size(trailer));
        buf_printf(out, TRAILER_MARK "%s", signer->signature);
    } else if (*line) {
        buf_printf(trailer, "%s\n", line);
    }
    buf_append(out, in.data + used, size - used);
    return buf_size(trailer) > LINE_SIZE ? -1 : (ssize_t)size;
}

const char *sigv4_sign_chunks(struct sigv4 *signer, struct buf *in, struct buf *out)
{
    for (ssize_t used = 1; used > 0;) {
        struct reader bytes = reader_make(buf_data(in), buf_size(in));
        const uint8_t *end = memchr(bytes.data, '\n', MIN(bytes.size, LINE_SIZE));
        if (!end)
            return bytes.size < LINE_SIZE ? NULL : NOT_CHUNKS;
        char line[LINE_SIZE] = "";
        size_t size = (size_t)(end - bytes.data);
        memcpy(line, bytes.data, size - (size > 0 && end[-1] == '\r'));
        used = (signer->is_past_chunks ? sign_trailer : sign_chunk)(signer, line, size + 1, bytes,
                                                                    out);
        if (used < 0)
            return NOT_CHUNKS;
        buf_consume(in, (size_t)used);
    }
    return NULL;
}
