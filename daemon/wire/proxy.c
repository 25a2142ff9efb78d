#include "wire/proxy.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/param.h>

enum {
    METHOD_MAX_BYTES = 24,
};

int authority_parse(struct authority *authority, const char *text, size_t size,
                    uint16_t default_port)
{
    char copy[AUTHORITY_TEXT_SIZE];
    *authority = (struct authority){.port = default_port};
    if (size >= sizeof copy || memchr(text, '\0', size))
        return -EINVAL;
    memcpy(copy, text, size);
    copy[size] = '\0';

    struct endpoint endpoint;
    if (endpoint_parse(&endpoint, copy, 0) == 0) {
        authority->address = endpoint.addr;
        authority->port = endpoint.port;
        return 0;
    }
    if (endpoint_parse(&endpoint, copy, HTTP_PORT) == 0) {
        authority->address = endpoint.addr;
        return 0;
    }
    size_t name_size = strcspn(copy, ":");
    if (name_size < size &&
        port_parse(&authority->port, copy + name_size + 1, size - name_size - 1) < 0)
        return -EINVAL;
    return name_canonical(authority->name, copy, name_size);
}

const char *authority_format(const struct authority *authority, char text[AUTHORITY_TEXT_SIZE])
{
    if (!authority->name[0])
        return endpoint_format(&(struct endpoint){authority->address, authority->port}, text);
    snprintf(text, AUTHORITY_TEXT_SIZE, "%s:%u", authority->name, authority->port);
    return text;
}

/* Settings. */

/* RFC 3986, section 2.1. A '%' that starts no escape stands for itself, as it does for curl. */
static void append_decoded(struct buf *out, const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        char byte = text[i];
        if (byte == '%' && size - i > 2 && isxdigit((unsigned char)text[i + 1]) &&
            isxdigit((unsigned char)text[i + 2])) {
            byte = (char)strtoul((char[]){text[i + 1], text[i + 2], '\0'}, NULL, 16);
            i += 2;
        }
        buf_append(out, &byte, 1);
    }
}

const char *proxy_parse_url(struct proxy_server *server, struct buf *login, const char *url)
{
    server->tls = strncasecmp(url, "https://", strlen("https://")) == 0;
    const char *scheme_end = strstr(url, "://");
    if (scheme_end && !server->tls && strncasecmp(url, "http://", strlen("http://")) != 0)
        return "only http:// and https:// proxies can be used";
    const char *host = scheme_end ? scheme_end + strlen("://") : url;
    const char *at = strrchr(host, '@');
    if (at) {
        size_t login_size = (size_t)(at - host);
        append_decoded(login, host, login_size);
        buf_append(login, ":", !memchr(host, ':', login_size));
        host = at + 1;
    }
    size_t size = strcspn(host, "/");
    if (authority_parse(&server->at, host, size, server->tls ? HTTPS_PORT : HTTP_PORT) < 0 ||
        strlen(host + size) > 1)
        return "expected a URL such as http://proxy.example.com:3128";
    return NULL;
}

static int parse_range(struct cidr *range, const char *text, size_t size)
{
    char copy[CIDR_TEXT_SIZE];
    if (size >= sizeof copy)
        return -EINVAL;
    memcpy(copy, text, size);
    copy[size] = '\0';
    char *slash = strchr(copy, '/'), *end;
    *slash = '\0';
    unsigned long bits = strtoul(slash + 1, &end, 10);
    if (addr_parse(&range->addr, copy) < 0 || !isdigit((unsigned char)slash[1]) || *end ||
        bits > addr_size(&range->addr) * 8)
        return -EINVAL;
    range->bits = (uint16_t)bits;
    return 0;
}

int proxy_parse_exception(struct proxy_exception *exception, const char *text, size_t size)
{
    assert(size > 0 && !memchr(text, '\0', size));
    *exception = (struct proxy_exception){0};
    if (memchr(text, '/', size))
        return parse_range(&exception->range, text, size);
    if (text[0] == '*' && size == 1)
        return 0;
    if (text[0] == '*' && text[1] == ':')
        return port_parse(&exception->port, text + 2, size - 2);

    size_t skipped = text[0] == '*' && text[1] == '.' ? 2 : text[0] == '.';
    struct authority host;
    if (authority_parse(&host, text + skipped, size - skipped, 0) < 0)
        return -EINVAL;
    memcpy(exception->zone, host.name, sizeof host.name);
    if (host.address.family)
        exception->range = (struct cidr){host.address, (uint16_t)(addr_size(&host.address) * 8)};
    exception->port = host.port;
    return 0;
}

bool proxy_exception_covers(const struct proxy_exception *exception, const struct authority *target)
{
    if (exception->port && exception->port != target->port)
        return false;
    if (exception->zone[0])
        return target->name[0] && name_is_within(target->name, exception->zone);
    return !exception->range.addr.family || cidr_contains(&exception->range, &target->address);
}

/* Messages. */

void proxy_write_connect(struct buf *out, const struct proxy_server *server,
                         const struct authority *target)
{
    char text[AUTHORITY_TEXT_SIZE];
    authority_format(target, text);
    out->secret = true;
    buf_printf(out, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", text, text);
    if (server->authorization[0]) {
        buf_append_text(out, "Proxy-Authorization: ");
        buf_append_text(out, server->authorization);
        buf_append_text(out, "\r\n");
    }
    buf_append_text(out, "\r\n");
}

size_t proxy_head_size(const uint8_t *data, size_t size)
{
    for (size_t i = 1; i < size; i++) {
        bool after_line = data[i - 1] == '\n' || (i > 1 && memcmp(data + i - 2, "\n\r", 2) == 0);
        if (data[i] == '\n' && after_line)
            return i + 1;
    }
    return 0;
}

unsigned proxy_read_status(const uint8_t *head, size_t size)
{
    const size_t start = strlen("HTTP/1.1 "), end = start + 3;
    if (size <= end || memcmp(head, "HTTP/1.", strlen("HTTP/1.")) != 0 || head[start - 1] != ' ' ||
        !isspace(head[end]))
        return 0;
    unsigned status = 0;
    for (size_t i = start; i < end; i++) {
        if (!isdigit(head[i]))
            return 0;
        status = status * 10 + (head[i] - '0');
    }
    return status;
}

/* Reads the authority with which `text` starts. */
static enum wire_status read_target(struct authority *target, const char *text, size_t size,
                                    uint16_t default_port)
{
    size_t end = 0;
    while (end < size && !strchr(" /?\r\n", text[end]))
        end++;
    if (end == size)
        return size < AUTHORITY_TEXT_SIZE ? WIRE_MORE : WIRE_INVALID;
    bool valid = authority_parse(target, text, end, default_port) == 0 && target->port;
    return valid ? WIRE_DONE : WIRE_INVALID;
}

enum wire_status proxy_read_request(struct authority *target, size_t *connect_size,
                                    const uint8_t *data, size_t size)
{
    static const char connect[] = "CONNECT ", scheme[] = "http://";
    const char *text = (const char *)data;
    size_t at = 0;
    *connect_size = 0;
    while (at < size && at < METHOD_MAX_BYTES && isupper(data[at]))
        at++;
    if (at == size)
        return WIRE_MORE;
    if (at == 0 || data[at++] != ' ')
        return WIRE_INVALID;

    if (at == strlen(connect) && memcmp(text, connect, at) == 0) {
        *connect_size = proxy_head_size(data, size);
        return *connect_size ? read_target(target, text + at, size - at, 0) : WIRE_MORE;
    }
    if (strncasecmp(text + at, scheme, MIN(size - at, strlen(scheme))) != 0)
        return WIRE_INVALID;
    at += strlen(scheme);
    return at < size ? read_target(target, text + at, size - at, HTTP_PORT) : WIRE_MORE;
}
