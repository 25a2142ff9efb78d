#include "wire/json_body.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/param.h>

enum {
    VALUES_MAX = 250000 /* each takes some 200 bytes of memory */
};

/* Any parameter but this one could be taken for a charset or a boundary. */
static bool is_utf8(const char *parameters)
{
    parameters += strspn(parameters, " \t;");
    return !*parameters || strcasecmp(parameters, "charset=utf-8") == 0 ||
           strcasecmp(parameters, "charset=utf8") == 0 ||
           strcasecmp(parameters, "charset=\"utf-8\"") == 0;
}

bool json_body_has_type(const struct http_head *request, const char *type)
{
    const char *given = http_fields_get(&request->fields, "content-type");
    return given && strcspn(given, " \t;") == strlen(type) &&
           strncasecmp(given, type, strlen(type)) == 0 && is_utf8(given + strlen(type));
}

const char *json_body_check_type(const struct http_head *request)
{
    static const char top[] = "application/";
    const char *type = http_fields_get(&request->fields, "content-type");
    if (type && strncasecmp(type, top, strlen(top)) == 0) {
        const char *end = type + strlen(top) + http_token_size(type + strlen(top));
        if (strncasecmp(end - 5, "/json", 5) == 0 || strncasecmp(end - 5, "+json", 5) == 0)
            return is_utf8(end) ? NULL : "the body's charset is not UTF-8";
    }
    return "the body's Content-Type is not application/json";
}

/* A bound on the values: every one but the first follows one of these, outside a string. */
static size_t count_values(struct reader bytes)
{
    size_t count = 0;
    bool in_string = false;
    for (size_t i = 0; i < bytes.size; i++) {
        uint8_t c = bytes.data[i];
        if (c == '"')
            in_string = !in_string;
        else if (in_string)
            i += c == '\\';
        else
            count += c == ',' || c == '[' || c == '{';
    }
    return count;
}

const char *json_body_parse(json_t **document, struct reader bytes, size_t flags)
{
    if (count_values(bytes) > VALUES_MAX)
        return "the JSON has more than 250,000 values";
    json_error_t error;
    *document = json_loadb((const char *)bytes.data, bytes.size,
                           flags | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (*document)
        return NULL;
    switch (json_error_code(&error)) {
    case json_error_duplicate_key:
        return "the JSON repeats a key";
    case json_error_invalid_utf8:
        return "the JSON is not UTF-8";
    case json_error_stack_overflow:
        return "the JSON is nested too deeply";
    case json_error_numeric_overflow:
        return "the JSON has a number that is too large";
    default:
        return "the body is not one valid JSON object or array";
    }
}

const char *json_body_read(json_t **document, const struct http_head *request, struct reader bytes,
                           size_t flags)
{
    const char *fault = json_body_check_type(request);
    return fault ? fault : json_body_parse(document, bytes, flags);
}

/*
 * Returns how many bytes it has copied. It drops only printable ASCII and simple escapes, which are
 * valid anywhere in a string. It keeps the byte after any other, so no two of those are joined.
 */
static size_t abridge(uint8_t *out, struct reader bytes)
{
    size_t size = 0, characters = 0;
    bool in_string = false, follows_plain = false;
    for (size_t i = 0, width; i < bytes.size; i += width) {
        const uint8_t *at = bytes.data + i;
        bool is_plain = *at >= ' ' && *at <= '~' && *at != '"';
        width = 1;
        if (in_string && *at == '\\' && i + 1 < bytes.size) {
            width = at[1] == 'u' ? MIN(sizeof "\\u0000" - 1, bytes.size - i) : 2;
            is_plain = at[1] && strchr("\"\\/bfnrt", at[1]);
        }
        in_string ^= *at == '"';
        characters = in_string ? characters + 1 : 0;
        if (!is_plain || !follows_plain || characters <= JSON_WHOLE_TEXT_SIZE + 1) {
            memcpy(out + size, at, width);
            size += width;
        }
        follows_plain = is_plain;
    }
    return size;
}

const char *json_body_skim(json_t **document, const struct http_head *request, struct reader bytes)
{
    uint8_t *copy = malloc(bytes.size);
    const char *fault =
        copy ? json_body_read(document, request, reader_make(copy, abridge(copy, bytes)),
                              JSON_DECODE_INT_AS_REAL)
             : BODY_NO_MEMORY;
    free(copy);
    return fault;
}

static int next_folded(const char **key)
{
    static const struct {
        const char *bytes;
        char letter;
    } folds[] = {{"\u017f", 's'}, {"\u212a", 'k'}, {"\u0131", 'i'}, {"\u0130", 'i'}};
    while (**key == '_')
        ++*key;
    for (size_t i = 0; (**key & 0x80) && i < COUNT_OF(folds); i++) {
        if (strncmp(*key, folds[i].bytes, strlen(folds[i].bytes)) == 0) {
            *key += strlen(folds[i].bytes);
            return folds[i].letter;
        }
    }
    return **key ? tolower((unsigned char)*(*key)++) : '\0';
}

bool json_body_keys_alike(const char *key, const char *other)
{
    if ((*key == '_') != (*other == '_'))
        return false;
    for (int letter; (letter = next_folded(&key)) == next_folded(&other);)
        if (!letter)
            return true;
    return false;
}

json_t *json_body_member(json_t *object, const char *key, const char **fault)
{
    const char *each;
    json_t *unused;
    json_object_foreach (object, each, unused)
        if (json_body_keys_alike(each, key) && strcmp(each, key) != 0)
            *fault = "the JSON has another spelling of a key that matters";
    return json_object_get(object, key);
}

const char *json_body_text(const json_t *value)
{
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

json_t *json_body_entry(json_t *document, size_t index)
{
    if (json_is_array(document))
        return json_array_get(document, index);
    return index == 0 ? document : NULL;
}

const char *json_body_check_batch(const json_t *document)
{
    size_t count = json_is_array(document) ? json_array_size(document) : 1;
    return count == 0 || count > BODY_BATCH_MAX ? "a batch has from 1 to 64 entries" : NULL;
}

void json_body_append(struct buf *out, const json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    out->failed |= !text;
    buf_append_text(out, text ? text : "");
    free(text);
}
