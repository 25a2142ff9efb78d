/* The canary's HTTP. */
#include <ctype.h>
#include <stdlib.h>

#include "cli/common/json.h"
#include "cli/verify/call.h"
#include "cli/verify/canary/canary.h"

/* What is kept of one request. */
enum {
    TEXT_MAX = 256,
    HEADERS_MAX = 32,
    HEADER_NAME_MAX = 64,
};

static json_t *printable(const char *text)
{
    return escaped_string(text, strnlen(text, TEXT_MAX));
}

/* A value may be a credential. The nonce is a salt, so equal values get different digests. */
static json_t *digest(const char *nonce, const char *value)
{
    struct buf salted = {0};
    char hex[SHA256_HEX_SIZE];
    buf_printf(&salted, "%s%s", nonce, value);
    bool done = !salted.failed && text_sha256(hex, buf_data(&salted), buf_size(&salted)) == 0;
    buf_free(&salted);
    return done ? json_string(hex) : NULL;
}

static json_t *digest_headers(const struct buf *fields, const char *nonce)
{
    json_t *headers = json_object();
    for (struct http_field field = {0};
         json_object_size(headers) < HEADERS_MAX && http_fields_next(fields, &field);) {
        char name[HEADER_NAME_MAX + 1] = "";
        for (size_t i = 0; i < HEADER_NAME_MAX && field.name[i]; i++)
            name[i] = (char)tolower((unsigned char)field.name[i]);
        json_object_set_new(headers, name, digest(nonce, field.value));
    }
    return headers;
}

static unsigned write_seen(struct buf *body, const char *nonce, json_t *listening)
{
    json_t *seen = seen_find(nonce);
    bool unsure = json_array_size(seen) == 0 && seen_has_gaps();
    json_t *answer = unsure ? json_pack("{ss}", "error", "a flood may have hidden this nonce")
                            : json_pack("{sO sO}", "seen", seen, "listening", listening);
    append_json(body, answer, JSON_COMPACT);
    buf_append_text(body, "\n");
    json_decref(answer);
    json_decref(seen);
    return unsure ? 503 : 200;
}

/* The nonce that a request asks about, or NULL. */
static const char *asked_nonce(const struct http_head *request, const char *path)
{
    size_t start = strlen(CANARY_SEEN_PATH);
    return strcmp(request->method, "GET") == 0 && strncmp(path, CANARY_SEEN_PATH, start) == 0 &&
                   seen_is_nonce(path + start, strlen(path + start))
               ? path + start
               : NULL;
}

void canary_answer_http(struct buf *out, const struct http_head *request, enum canary_kind kind,
                        const struct endpoint *from, json_t *listening)
{
    const char *nonce = http_fields_get(&request->fields, NONCE_HEADER);
    if (nonce && !seen_is_nonce(nonce, strlen(nonce)))
        nonce = NULL;
    char *path = http_path(request);
    const char *asked = path ? asked_nonce(request, path) : NULL;
    struct http_head head = {.status = 200, .has_length = true};
    struct buf body = {0};
    if (asked)
        head.status = write_seen(&body, asked, listening);
    else
        buf_append_text(&body, "postern canary\n");
    if (nonce && !asked)
        seen_add(nonce, kind, from,
                 json_pack("{ss so so so}", "method", request->method, "host",
                           printable(request->authority), "path", printable(path ? path : ""),
                           "headers", digest_headers(&request->fields, nonce)));

    head.length = buf_size(&body);
    buf_append_text(&head.phrase, head.status == 200 ? "OK" : http_phrase(head.status));
    http_fields_add(&head.fields, CANARY_HEADER, nonce ? nonce : "-");
    http_fields_add(&head.fields, "Content-Type", asked ? "application/json" : "text/plain");
    http_fields_add(&head.fields, "Cache-Control", "no-store");
    http1_write_head(out, &head, false, true);
    if (strcmp(request->method, "HEAD") != 0)
        http1_write_body(out, buf_data(&body), buf_size(&body), false);
    out->failed |= body.failed;
    http_head_free(&head);
    buf_free(&body);
    free(path);
}
