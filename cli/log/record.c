#include "cli/log/record.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define NUMBER_MAX ((uint64_t)1 << 53)

const char *record_text(const json_t *record, const char *key)
{
    const char *text = json_string_value(json_object_get(record, key));
    return text ? text : "";
}

uint64_t record_number(const json_t *record, const char *key)
{
    json_int_t number = json_integer_value(json_object_get(record, key));
    return number > 0 ? (uint64_t)number : 0;
}

bool record_flag(const json_t *record, const char *key)
{
    return json_is_true(json_object_get(record, key));
}

bool record_is(const json_t *record, const char *key, const char *text)
{
    return strcmp(record_text(record, key), text) == 0;
}

uint64_t record_count(const json_t *record)
{
    uint64_t count = record_number(record, "count");
    return count ? count : 1;
}

bool record_address(const json_t *record, const char *key, struct addr *address)
{
    struct endpoint endpoint;
    if (endpoint_parse(&endpoint, record_text(record, key), 1) < 0)
        return false;
    *address = endpoint.addr;
    return true;
}

const char *record_host(const json_t *record, char address[ADDR_TEXT_SIZE])
{
    const char *host = record_text(record, "host");
    struct addr destination;
    if (!*host && record_address(record, "destination", &destination))
        return addr_format(&destination, address);
    return host;
}

void record_append_target(struct buf *out, const json_t *record)
{
    const char *host = record_text(record, "host");
    const char *text = *host ? host : record_text(record, "destination");
    append_printable(out, text, strlen(text));
    if (*host && record_number(record, "port")) {
        buf_append_text(out, ":");
        buf_append_number(out, record_number(record, "port"));
    }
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

void counter_add(json_t *object, const char *key, uint64_t amount)
{
    uint64_t sum = record_number(object, key) + amount;
    json_object_set_new(object, key,
                        json_integer((json_int_t)(sum < NUMBER_MAX ? sum : NUMBER_MAX)));
}
