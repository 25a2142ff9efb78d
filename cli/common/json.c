#include "cli/common/json.h"

#include <stdlib.h>

#include "base/text.h"
#include "policy/quantity.h"

const char *field_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

uint64_t field_number(const json_t *object, const char *key)
{
    json_int_t number = json_integer_value(json_object_get(object, key));
    return number > 0 ? (uint64_t)number : 0;
}

bool field_flag(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

bool field_is(const json_t *object, const char *key, const char *text)
{
    return strcmp(field_text(object, key), text) == 0;
}

size_t field_count(const json_t *object, const char *key)
{
    return json_array_size(json_object_get(object, key));
}

const json_t *field_find_named(const json_t *object, const char *key, const char *name)
{
    size_t i;
    const json_t *each;
    json_array_foreach (json_object_get(object, key), i, each)
        if (field_is(each, "name", name))
            return each;
    return NULL;
}

void field_add(json_t *object, const char *key, uint64_t amount)
{
    uint64_t sum = field_number(object, key) + amount;
    json_object_set_new(object, key,
                        json_integer((json_int_t)(sum < QUANTITY_MAX ? sum : QUANTITY_MAX)));
}

json_t *escaped_string(const void *data, size_t size)
{
    struct buf text = {0};
    text_escape(&text, data, size);
    json_t *string =
        text.failed ? NULL : json_stringn((const char *)buf_data(&text), buf_size(&text));
    buf_free(&text);
    return string;
}

void append_printable(struct buf *out, const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '\\')
            buf_append(out, text + i, 1);
        else
            text_escape(out, text + i, 1);
    }
}

void append_joined(struct buf *out, const json_t *object, const char *key, const char *separator)
{
    size_t i;
    const json_t *each;
    json_array_foreach (json_object_get(object, key), i, each) {
        buf_append_text(out, i ? separator : "");
        append_printable(out, json_string_value(each), json_string_length(each));
    }
}

void append_json(struct buf *out, const json_t *value, size_t flags)
{
    char *text = json_dumps(value, flags | JSON_ENSURE_ASCII | JSON_ENCODE_ANY);
    out->failed |= !text;
    /* DEL is the one control character that jansson leaves as it is. */
    for (char *rest = text; rest;) {
        buf_append_text(out, strsep(&rest, "\x7f"));
        if (rest)
            buf_append_text(out, "\\u007F");
    }
    free(text);
}
