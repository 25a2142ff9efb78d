#include "wire/resolv_conf.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "wire/dns_query.h"

#define BLANKS " \t\r"

enum {
    LINE_SIZE = 4096
};

static void add_server(struct resolv_conf *conf, char *word)
{
    const char *address = strsep(&word, "%"), *zone = word ? word : "";
    struct endpoint endpoint = {.port = DNS_PORT};
    if (conf->server_count == RESOLV_SERVERS_MAX || addr_parse(&endpoint.addr, address) < 0 ||
        strlen(zone) >= IF_NAMESIZE || (zone[0] && endpoint.addr.family != AF_INET6))
        return;
    for (size_t i = 0; i < conf->server_count; i++) {
        const struct dns_server *known = &conf->servers[i];
        if (endpoint_equal(&known->endpoint, &endpoint) && strcmp(known->zone, zone) == 0)
            return;
    }
    struct dns_server *server = &conf->servers[conf->server_count++];
    server->endpoint = endpoint;
    memcpy(server->zone, zone, strlen(zone));
}

static void set_search(struct resolv_conf *conf, char *word, char **rest)
{
    memset(conf->search, 0, sizeof conf->search);
    conf->search_count = 0;
    for (; word && conf->search_count < RESOLV_SEARCH_MAX; word = strtok_r(NULL, BLANKS, rest)) {
        if (name_canonical(conf->search[conf->search_count], word, strlen(word)) == 0)
            conf->search_count++;
    }
}

static void parse_line(struct resolv_conf *conf, const char *text, size_t size)
{
    char line[LINE_SIZE], *rest;
    snprintf(line, sizeof line, "%.*s", (int)MIN(size, sizeof line), text);
    line[strcspn(line, "#;")] = '\0';
    const char *keyword = strtok_r(line, BLANKS, &rest);
    char *word = keyword ? strtok_r(NULL, BLANKS, &rest) : NULL;
    if (!word)
        return;
    if (strcmp(keyword, "nameserver") == 0)
        add_server(conf, word);
    else if (strcmp(keyword, "search") == 0 || strcmp(keyword, "domain") == 0)
        set_search(conf, word, &rest);
}

void resolv_conf_parse(struct resolv_conf *conf, const char *text, size_t size)
{
    memset(conf, 0, sizeof *conf);
    size_t at = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    while (at < size) {
        const char *newline = memchr(text + at, '\n', size - at);
        size_t length = newline ? (size_t)(newline - text) - at : size - at;
        parse_line(conf, text + at, length);
        at += length + 1;
    }
}

void resolv_conf_write(struct buf *out, const struct resolv_conf *conf)
{
    for (size_t i = 0; i < conf->server_count; i++) {
        const struct dns_server *server = &conf->servers[i];
        char address[ADDR_TEXT_SIZE];
        buf_printf(out, "nameserver %s%s%s\n", addr_format(&server->endpoint.addr, address),
                   server->zone[0] ? "%" : "", server->zone);
    }
    if (conf->search_count == 0)
        return;
    buf_append_text(out, "search");
    for (size_t i = 0; i < conf->search_count; i++)
        buf_printf(out, " %s", conf->search[i]);
    buf_append_text(out, "\n");
}

const char *dns_server_format(const struct dns_server *server, char text[DNS_SERVER_TEXT_SIZE])
{
    if (!server->zone[0])
        return endpoint_format(&server->endpoint, text);
    char address[ADDR_TEXT_SIZE];
    snprintf(text, DNS_SERVER_TEXT_SIZE, "[%s%%%s]:%u",
             addr_format(&server->endpoint.addr, address), server->zone, server->endpoint.port);
    return text;
}
