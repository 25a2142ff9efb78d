#include "wire/body.h"

#include <stdlib.h>
#include <strings.h>
#include <sys/param.h>
#define ZLIB_CONST
#include <zlib.h>

#include "base/text.h"
#include "wire/git_request.h"
#include "wire/graphql.h"
#include "wire/json_body.h"
#include "wire/mcp.h"

#define GUESS_MAX_BYTES (256 * KIB)
#define INFLATE_STEP_BYTES (64 * KIB)
#define DETAIL_MAX_BYTES (4 * KIB)

enum {
    NAME_MAX_BYTES = 1024,
    NAMES_MAX = 8192,
    LOGGED_NAME_BYTES = 128,
    DETAILS_MAX = 16,
    VALUE_BYTES = 128, /* what jansson adds to one */
    GZIP_ONLY = MAX_WBITS + 16,
};

const char *body_kind_name(enum body_kind kind)
{
    static const char *const names[BODY_KINDS] = {NULL, "git", "graphql", "mcp", "json"};
    return names[kind];
}

enum body_kind body_guess(const struct http_head *request)
{
    bool is_small = request->has_length && request->length <= GUESS_MAX_BYTES;
    if (git_request_step(request) != GIT_UNKNOWN)
        return is_small || body_extent(BODY_GIT, request) != BODY_WHOLE ? BODY_GIT : BODY_NONE;
    if (request->has_body && (!is_small || json_body_check_type(request)))
        return BODY_NONE;
    const char *accepted = http_fields_get(&request->fields, "accept");
    if (memmem(buf_data(&request->target), buf_size(&request->target), "/graphql", 8))
        return BODY_GRAPHQL;
    return request->has_body && accepted && strstr(accepted, "text/event-stream") ? BODY_MCP
                                                                                  : BODY_NONE;
}

enum body_extent body_extent(enum body_kind kind, const struct http_head *request)
{
    if (kind == BODY_NONE || !request->has_body)
        return BODY_UNREAD;
    enum git_step step = git_request_step(request);
    if (kind != BODY_GIT || step == GIT_LFS_BATCH)
        return BODY_WHOLE;
    if (step != GIT_PUSH)
        return BODY_UNREAD;
    return http_fields_get(&request->fields, "content-encoding") ? BODY_WHOLE : BODY_START;
}

/* Stops soon after `most` bytes. Servers differ on what follows the first member. */
static const char *gunzip(struct buf *out, struct reader bytes, size_t most)
{
    z_stream stream = {.next_in = bytes.data, .avail_in = (uInt)bytes.size};
    int result = inflateInit2(&stream, GZIP_ONLY);
    while (result == Z_OK && buf_size(out) <= most &&
           (stream.next_out = buf_reserve(out, INFLATE_STEP_BYTES))) {
        stream.avail_out = INFLATE_STEP_BYTES;
        result = inflate(&stream, Z_NO_FLUSH);
        buf_commit(out, INFLATE_STEP_BYTES - stream.avail_out);
    }
    inflateEnd(&stream);
    if (out->failed)
        return BODY_NO_MEMORY;
    return buf_size(out) > most || (result == Z_STREAM_END && stream.avail_in == 0)
               ? NULL
               : "the body is not one valid gzip stream";
}

static const char *find_coding(const struct http_head *request, bool *is_gzip)
{
    size_t types = 0;
    for (struct http_field field = {0}; http_fields_next(&request->fields, &field);) {
        types += http_names_alike(field.name, "content-type");
        if (!http_names_alike(field.name, "content-encoding") ||
            strcasecmp(field.value, "identity") == 0)
            continue;
        if (*is_gzip || strcasecmp(field.name, "content-encoding") != 0 ||
            (strcasecmp(field.value, "gzip") != 0 && strcasecmp(field.value, "x-gzip") != 0))
            return "the body's Content-Encoding is not gzip";
        *is_gzip = true;
    }
    return types > 1 ? "the request has two Content-Types" : NULL;
}

static const char *read_plain(struct body *body, const struct http_head *request,
                              struct reader bytes, bool is_whole)
{
    if (bytes.size > BODY_MAX_BYTES)
        return BODY_TOO_LARGE;
    switch (body->kind) {
    case BODY_GIT:
        return git_request_read(body, request, bytes, is_whole);
    case BODY_GRAPHQL:
        return graphql_read(body, request, bytes);
    case BODY_MCP:
        return mcp_read(body, request, bytes);
    default:
        return bytes.size ? json_body_skim(&body->document, request, bytes) : NULL;
    }
}

const char *body_read(struct body *body, enum body_kind kind, const struct http_head *request,
                      struct reader bytes, bool is_whole)
{
    *body = (struct body){.kind = kind, .actions = json_object(), .details = json_array()};
    struct buf plain = {0};
    bool is_gzip = false;
    const char *fault = bytes.size ? find_coding(request, &is_gzip) : NULL;
    if (!fault && is_gzip) {
        bool is_push = kind == BODY_GIT && git_request_step(request) == GIT_PUSH;
        size_t most = is_push ? BODY_START_BYTES : BODY_MAX_BYTES;
        fault = gunzip(&plain, bytes, most);
        bytes = reader_make(buf_data(&plain), buf_size(&plain));
        is_whole = bytes.size <= most;
    }
    if (!fault)
        fault = read_plain(body, request, bytes, is_whole);
    buf_free(&plain);
    if (fault)
        body_free(body);
    return fault;
}

size_t body_memory(const struct body *body)
{
    return body->bytes + json_array_size(body->updates) * 6 * VALUE_BYTES;
}

void body_free(struct body *body)
{
    json_decref(body->actions);
    json_decref(body->details);
    json_decref(body->document);
    json_decref(body->updates);
    json_decref(body->ids);
    *body = (struct body){0};
}

json_t *body_escape(const void *text, size_t size)
{
    struct buf escaped = {0};
    text_escape(&escaped, text, size);
    const char *characters = buf_text(&escaped);
    json_t *string = escaped.failed ? NULL : json_string(characters);
    buf_free(&escaped);
    return string;
}

/* What follows a `=`, as in a push option, is a value. */
static json_t *summarise_names(json_t *names, json_t *lists, const char *stops)
{
    json_t *list = json_array(), *unused;
    const char *name;
    json_object_foreach (names, name, unused) {
        bool is_full = json_array_size(list) == BODY_BATCH_MAX;
        size_t size = strcspn(name, stops);
        if (is_full || size > LOGGED_NAME_BYTES)
            json_object_set_new(lists, "cut", json_true());
        if (is_full)
            break;
        json_array_append_new(list, body_escape(name, MIN(size, LOGGED_NAME_BYTES)));
    }
    return list;
}

json_t *body_summary(const struct body *body)
{
    if (body->kind == BODY_NONE || body->kind == BODY_JSON)
        return NULL;
    json_t *lists = json_object(), *names;
    const char *list;
    json_object_foreach (body->actions, list, names)
        json_object_set_new(lists, list,
                            summarise_names(names, lists, strcmp(list, "options") == 0 ? "=" : ""));
    return json_pack("{so}", body_kind_name(body->kind), lists);
}

const char *body_add_action(struct body *body, const char *list, const void *name, size_t size)
{
    char text[NAME_MAX_BYTES + 1];
    if (size == 0 || size > NAME_MAX_BYTES || memchr(name, '\0', size))
        return "a name in it is empty, holds a NUL, or has more than 1024 bytes";
    memcpy(text, name, size);
    text[size] = '\0';
    if (!json_object_get(body->actions, list))
        json_object_set_new(body->actions, list, json_object());
    json_t *names = json_object_get(body->actions, list);
    if (json_object_size(names) == NAMES_MAX)
        return "it names more than 8192 things";
    body->bytes += 2 * size + VALUE_BYTES;
    return json_object_set_new(names, text, json_true()) ? "a name in it is not UTF-8" : NULL;
}

void body_add_detail(struct body *body, const char *label, const void *text, size_t size)
{
    body->bytes += MIN(size, DETAIL_MAX_BYTES);
    body->details_cut |= size > DETAIL_MAX_BYTES;
    body->details_cut |=
        json_array_size(body->details) == DETAILS_MAX ||
        json_array_append_new(body->details,
                              json_pack("{ss so}", "label", label, "text",
                                        body_escape(text, MIN(size, DETAIL_MAX_BYTES))));
}

void body_add_json_detail(struct body *body, const char *label, const json_t *value)
{
    if (!value || json_is_null(value))
        return;
    char *text = json_dumps(value, JSON_ENCODE_ANY);
    if (text)
        body_add_detail(body, label, text, strlen(text));
    body->details_cut |= !text;
    free(text);
}
