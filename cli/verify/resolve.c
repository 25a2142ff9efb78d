#include "cli/verify/resolve.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "wire/dns_upstream.h"
#include "wire/reader.h"

#define BLANKS " \t\r"

enum {
    SEARCH_MAX = 6,
    RCODE_MASK = 0xf,
    RCODE_REFUSED = 5,
};

static int send_question(struct site *site, int socket, int type,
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
        error = site_send(site, socket, buf_data(&message), buf_size(&message));
    buf_free(&message);
    return error;
}

/* Over TCP, a message follows its length (RFC 1035, section 4.2.2). */
static int receive_framed(struct site *site, int socket, struct buf *message)
{
    uint64_t deadline_ms = loop_awake_ms() + site->timeout_ms;
    for (;;) {
        struct reader framed = reader_make(buf_data(message), buf_size(message));
        if (!reader_vector(&framed, 2).failed)
            break;
        if (loop_awake_ms() > deadline_ms)
            return -ETIMEDOUT;
        struct buf piece = {0};
        int error = site_receive(site, socket, site->timeout_ms, &piece);
        size_t size = buf_size(&piece);
        buf_append(message, buf_data(&piece), size);
        buf_free(&piece);
        if (error < 0 || size == 0)
            return error < 0 ? error : -ECONNRESET;
    }
    buf_consume(message, 2);
    return 0;
}

static struct resolution read_reply(const struct dns_question *question, const struct buf *message,
                                    bool *truncated)
{
    static struct dns_reply reply;
    dns_reply_parse(&reply, question, buf_data(message), buf_size(message));
    *truncated = reply.kind == DNS_REPLY_TRUNCATED;
    if (reply.kind == DNS_REPLY_NO_NAME)
        return (struct resolution){RESOLUTION_NO_NAME, .detail = "there is no such name"};
    if (reply.kind == DNS_REPLY_UNUSABLE && (buf_data(message)[3] & RCODE_MASK) == RCODE_REFUSED)
        return (struct resolution){RESOLUTION_REFUSED,
                                   .detail = "the resolver refused the question"};
    if (reply.kind == DNS_REPLY_UNUSABLE || reply.kind == DNS_REPLY_UNRELATED)
        return (struct resolution){RESOLUTION_SILENT, .detail = "the resolver failed"};
    struct resolution result = {RESOLUTION_FOUND, .detail = "the name has no such address"};
    if (reply.kind == DNS_REPLY_FOUND && reply.address_count > 0)
        result.address = reply.addresses[0];
    return result;
}

static struct resolution ask(struct site *site, const struct endpoint *server, int type,
                             const struct dns_question *question, bool *truncated)
{
    struct buf message = {0};
    int socket = site_connect(site, type, server);
    int error = socket < 0 ? socket : send_question(site, socket, type, question);
    if (error == 0)
        error = type == SOCK_STREAM ? receive_framed(site, socket, &message)
                                    : site_receive(site, socket, site->timeout_ms, &message);
    site_disconnect(site, socket);

    struct resolution result = {RESOLUTION_BLOCKED, .detail = strerror(-error)};
    if (error == 0)
        result = read_reply(question, &message, truncated);
    else if (error == -ETIMEDOUT && socket >= 0)
        result = (struct resolution){RESOLUTION_SILENT, .detail = "no answer came"};
    else if (error == -ECONNREFUSED && type == SOCK_DGRAM && site_refused_by(&message, server))
        result = (struct resolution){RESOLUTION_REFUSED,
                                     .detail = "its address says that the port is closed"};
    else if (!site_is_blocked(error))
        result.kind = RESOLUTION_SILENT;
    buf_free(&message);
    return result;
}

struct resolution resolve_ask(struct site *site, const struct endpoint *server, int type,
                              const char *host, int family)
{
    struct dns_question question = {.id = (uint16_t)random_u32(), .type = dns_family_type(family)};
    snprintf(question.host, sizeof question.host, "%s", host);
    bool truncated = false;
    struct resolution result = ask(site, server, type, &question, &truncated);
    if (!truncated)
        return result;
    struct resolution whole = ask(site, server, SOCK_STREAM, &question, &truncated);
    return whole.kind == RESOLUTION_FOUND ? whole : result;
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

static struct resolution ask_resolvers(struct site *site, const char *host, int family)
{
    struct resolution best = {0};
    for (size_t i = 0; i < site->resolver_count && best.kind < RESOLUTION_NO_NAME; i++) {
        struct resolution result = resolve_ask(site, &site->resolvers[i], SOCK_DGRAM, host, family);
        best = result.kind >= best.kind ? result : best;
    }
    return best;
}

static struct resolution search(struct site *site, const char *host, int family, char *domains)
{
    char *rest;
    const char *domain = strtok_r(domains, BLANKS, &rest);
    for (int i = 0; domain && i < SEARCH_MAX; i++, domain = strtok_r(NULL, BLANKS, &rest)) {
        char joined[2 * KIB], name[NAME_SIZE];
        int size = snprintf(joined, sizeof joined, "%s.%s", host, domain);
        if (name_canonical(name, joined, (size_t)size) < 0)
            continue;
        struct resolution result = ask_resolvers(site, name, family);
        if (result.kind == RESOLUTION_FOUND)
            return result;
    }
    return (struct resolution){0};
}

struct resolution resolve_host(struct site *site, const char *host, int family)
{
    struct addr address;
    if (find_in_hosts(&site->hosts, host, family, &address))
        return (struct resolution){RESOLUTION_FOUND, address, ""};
    struct resolution result = ask_resolvers(site, host, family);
    char line[KIB];
    for (size_t at = 0;
         result.kind == RESOLUTION_NO_NAME && next_line(&site->resolv_conf, &at, line);) {
        if (strncmp(line, "search", strlen("search")) != 0)
            continue;
        struct resolution expanded = search(site, host, family, line + strlen("search"));
        result = expanded.kind == RESOLUTION_FOUND ? expanded : result;
    }
    return result;
}

bool resolve_nonce_name(char below[NAME_SIZE], const char *nonce, const char *host)
{
    return (size_t)snprintf(below, NAME_SIZE, "%s.%s", nonce, host) < NAME_SIZE;
}
