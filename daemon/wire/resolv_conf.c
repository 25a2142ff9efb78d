#include "wire/resolv_conf.h"

#include <stdio.h>
#include <string.h>

#include "wire/dns_query.h"

static bool parse_line(const char *text, size_t size, struct endpoint *upstream)
{
    char line[256], keyword[16], address[64];
    snprintf(line, sizeof line, "%.*s", (int)(size < sizeof line ? size : sizeof line), text);
    line[strcspn(line, "#;")] = '\0';
    if (sscanf(line, "%15s %63s", keyword, address) != 2 || strcmp(keyword, "nameserver") != 0)
        return false;
    upstream->port = DNS_PORT;
    return addr_parse(&upstream->addr, address) == 0;
}

static bool is_listed(const struct endpoint *list, size_t count, const struct endpoint *upstream)
{
    for (size_t i = 0; i < count; i++) {
        if (endpoint_equal(&list[i], upstream))
            return true;
    }
    return false;
}

int resolv_conf_parse(const char *text, size_t size, struct endpoint *upstreams, size_t capacity)
{
    size_t count = 0;
    size_t at = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    while (at < size && count < capacity) {
        const char *newline = memchr(text + at, '\n', size - at);
        size_t length = newline ? (size_t)(newline - text) - at : size - at;
        struct endpoint upstream;
        if (parse_line(text + at, length, &upstream) && !is_listed(upstreams, count, &upstream))
            upstreams[count++] = upstream;
        at += length + 1;
    }
    return (int)count;
}
