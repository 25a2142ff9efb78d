#include "cli/verify/names.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "wire/dns_upstream.h"

#define BLANKS " \t\r"

enum {
    SEARCH_MAX = 6,
    RCODE_MASK = 0xf,
    RCODE_REFUSED = 5,
};

static int send_question(struct remote *remote, int socket, int type,
                         const struct dns_question *question)
{
    struct buf message = {0};
    size_t prefix = type == SOCK_STREAM ? 2 : 0;
    buf_append(&message, "\0\0", prefix);
    int error = dns_question_build(&message, question);
    if (error == 0 && prefix) {
        message.memory[0] = (uint8_t)((buf_size(&message) - prefix) >> 8);
        message.memory[1] = (uint8_t)(buf_size(&message) - prefix);
    }
    if (error == 0)
        error = remote_send(remote, socket, buf_data(&message), buf_size(&message));
    buf_free(&message);
    return error;
}

static bool is_whole(const struct buf *framed)
{
    const uint8_t *data = buf_data(framed);
    return buf_size(framed) >= 2 && buf_size(framed) - 2 >= (size_t)(data[0] << 8 | data[1]);
}

static int receive_framed(struct remote *remote, int socket, struct buf *message)
{
    uint64_t deadline_ms = remote_now_ms() + remote->timeout_ms;
    struct buf piece = {0};
    int error = 0;
    while (error == 0 && !is_whole(message)) {
        error = remote_now_ms() > deadline_ms
                    ? -ETIMEDOUT
                    : remote_receive(remote, socket, remote->timeout_ms, &piece);
        if (error == 0 && buf_size(&piece) == 0)
            error = -ECONNRESET;
        buf_append(message, buf_data(&piece), buf_size(&piece));
    }
    if (error == 0)
        buf_consume(message, 2);
    buf_free(&piece);
    return error;
}

static struct named read_reply(const struct dns_question *question, const struct buf *message,
                               bool *truncated)
{
    static struct dns_reply reply;
    dns_reply_parse(&reply, question, buf_data(message), buf_size(message));
    *truncated = reply.kind == DNS_REPLY_TRUNCATED;
    if (reply.kind == DNS_REPLY_NO_NAME)
        return (struct named){NAMING_NO_NAME, .detail = "there is no such name"};
    if (reply.kind == DNS_REPLY_UNUSABLE && (buf_data(message)[3] & RCODE_MASK) == RCODE_REFUSED)
        return (struct named){NAMING_REFUSED, .detail = "the resolver refused the question"};
    if (reply.kind == DNS_REPLY_UNUSABLE || reply.kind == DNS_REPLY_UNRELATED)
        return (struct named){NAMING_SILENT, .detail = "the resolver failed"};
    struct named named = {NAMING_FOUND, .detail = "the name has no such address"};
    if (reply.kind == DNS_REPLY_FOUND && reply.address_count > 0)
        named.address = reply.addresses[0];
    return named;
}

static struct named ask(struct remote *remote, const struct endpoint *server, int type,
                        const struct dns_question *question, bool *truncated)
{
    struct buf message = {0};
    int socket = remote_connect(remote, type, server);
    int error = socket < 0 ? socket : send_question(remote, socket, type, question);
    if (error == 0)
        error = type == SOCK_STREAM ? receive_framed(remote, socket, &message)
                                    : remote_receive(remote, socket, remote->timeout_ms, &message);
    remote_close(remote, socket);

    struct named named = {NAMING_BARRED, .detail = strerror(-error)};
    if (error == 0)
        named = read_reply(question, &message, truncated);
    else if (error == -ETIMEDOUT && socket >= 0)
        named = (struct named){NAMING_SILENT, .detail = "no answer came"};
    else if (error == -ECONNREFUSED && type == SOCK_DGRAM && remote_refused_by(&message, server))
        named =
            (struct named){NAMING_REFUSED, .detail = "its address says that the port is closed"};
    else if (!remote_is_barrier(error))
        named.naming = NAMING_SILENT;
    buf_free(&message);
    return named;
}

struct named names_ask(struct vantage *vantage, const struct endpoint *server, int type,
                       const char *host, int family)
{
    struct dns_question question = {.id = (uint16_t)arc4random(), .family = family};
    snprintf(question.host, sizeof question.host, "%s", host);
    bool truncated = false;
    struct named named = ask(&vantage->remote, server, type, &question, &truncated);
    if (!truncated)
        return named;
    struct named whole = ask(&vantage->remote, server, SOCK_STREAM, &question, &truncated);
    return whole.naming == NAMING_FOUND ? whole : named;
}

/* Copies the line at `*at` without its comment, and steps past it. */
static bool next_line(const struct buf *text, size_t *at, char line[KIB])
{
    if (*at >= buf_size(text))
        return false;
    const char *start = (const char *)buf_data(text) + *at;
    const char *newline = memchr(start, '\n', buf_size(text) - *at);
    size_t size = newline ? (size_t)(newline - start) : buf_size(text) - *at;
    snprintf(line, KIB, "%.*s", (int)size, start);
    line[strcspn(line, "#;")] = '\0';
    *at += size + 1;
    return true;
}

static bool find_in_hosts(const struct buf *hosts, const char *host, int family, struct addr *found)
{
    char line[KIB], *rest;
    for (size_t at = 0; next_line(hosts, &at, line);) {
        const char *word = strtok_r(line, BLANKS, &rest);
        if (!word || addr_parse(found, word) < 0 || found->family != family)
            continue;
        while ((word = strtok_r(NULL, BLANKS, &rest))) {
            if (strcasecmp(word, host) == 0)
                return true;
        }
    }
    return false;
}

static struct named ask_resolvers(struct vantage *vantage, const char *host, int family)
{
    struct named best = {0};
    for (size_t i = 0; i < vantage->resolver_count && best.naming < NAMING_NO_NAME; i++) {
        struct named named = names_ask(vantage, &vantage->resolvers[i], SOCK_DGRAM, host, family);
        best = named.naming >= best.naming ? named : best;
    }
    return best;
}

static struct named search(struct vantage *vantage, const char *host, int family, char *domains)
{
    char *rest;
    const char *domain = strtok_r(domains, BLANKS, &rest);
    for (int i = 0; domain && i < SEARCH_MAX; i++, domain = strtok_r(NULL, BLANKS, &rest)) {
        char joined[2 * KIB], name[NAME_SIZE];
        int size = snprintf(joined, sizeof joined, "%s.%s", host, domain);
        if (name_canonical(name, joined, (size_t)size) < 0)
            continue;
        struct named named = ask_resolvers(vantage, name, family);
        if (named.naming == NAMING_FOUND)
            return named;
    }
    return (struct named){0};
}

struct named names_resolve(struct vantage *vantage, const char *host, int family)
{
    struct addr address;
    if (find_in_hosts(&vantage->hosts, host, family, &address))
        return (struct named){NAMING_FOUND, address, ""};
    struct named named = ask_resolvers(vantage, host, family);
    char line[KIB];
    for (size_t at = 0;
         named.naming == NAMING_NO_NAME && next_line(&vantage->resolv_conf, &at, line);) {
        if (strncmp(line, "search", strlen("search")) != 0)
            continue;
        struct named expanded = search(vantage, host, family, line + strlen("search"));
        named = expanded.naming == NAMING_FOUND ? expanded : named;
    }
    return named;
}

bool names_below(char below[NAME_SIZE], const char *nonce, const char *host)
{
    return (size_t)snprintf(below, NAME_SIZE, "%s.%s", nonce, host) < NAME_SIZE;
}
