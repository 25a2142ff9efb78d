/*
 * Gathers sources by server, and writes each server's rules. A URL may be hostile, or hold a
 * token, so only a canonical host, a port and a plain path are ever written.
 */
#include <netdb.h>
#include <stdio.h>

#include "cli/common/json.h"
#include "cli/init/init.h"
#include "policy/localhost.h"
#include "policy/policy.h"

#define PLAIN "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._~/-"

static json_t *member(json_t *object, const char *key)
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_object());
    return json_object_get(object, key);
}

/* An object serves as a set that keeps its order. Frees `text`. */
static void add_to(json_t *object, const char *set, struct buf *text)
{
    json_object_set_new(member(object, set), buf_text(text), json_true());
    buf_free(text);
}

/* Makes an https:// URL of one for SSH, in either of git's forms. Returns SSH's port, or zero. */
static uint16_t convert_ssh(struct buf *out, const char *url)
{
    bool has_scheme = strncmp(url, "ssh://", 6) == 0;
    const char *host = url + (has_scheme ? 6 : 0), *colon = strchr(host, ':');
    const char *path = has_scheme ? strchr(host, '/') : colon;
    if (!path || (!has_scheme && (strstr(url, "://") || memchr(url, '/', (size_t)(path - url))))) {
        buf_append_text(out, url);
        return 0;
    }
    uint16_t port = 22;
    if (has_scheme && colon && colon < path)
        port_parse(&port, colon + 1, (size_t)(path - colon - 1));
    buf_printf(out, "https://%.*s/%s", (int)((colon && colon < path ? colon : path) - host), host,
               path + 1 + (path[1] == '/'));
    return port;
}

/* Servers send a client from the name without ".git" to the one with it. */
static void add_repository(json_t *server, const char *url)
{
    struct buf target = {0}, path = {0};
    policy_request_target(&target, url);
    const char *text = buf_text(&target);
    int size = (int)strlen(text);
    size -= text[size - 1] == '/';
    size -= size > 4 && strncmp(text + size - 4, ".git", 4) == 0 ? 4 : 0;
    buf_printf(&path, "%.*s", size, text);
    if (size > 0 && !text[strspn(text, PLAIN)] && !policy_path_is_irregular(text))
        add_to(server, "repositories", &path);
    buf_free(&path);
    buf_free(&target);
}

/* A company's server often has a private address, which a rule must list. */
static void add_private_addresses(json_t *server, const char *host)
{
    struct addrinfo *answers = NULL;
    if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &answers))
        return;
    for (const struct addrinfo *each = answers; each; each = each->ai_next) {
        const union socket_address *socket = (const void *)each->ai_addr;
        struct addr address = each->ai_family == AF_INET
                                  ? addr_make(AF_INET, &socket->v4.sin_addr)
                                  : addr_make(AF_INET6, &socket->v6.sin6_addr);
        char text[ADDR_TEXT_SIZE];
        if (guard_classify(&address, (struct own_network){0}) == ADDRESS_PRIVATE)
            json_object_set_new(member(server, "addresses"), addr_format(&address, text),
                                json_true());
    }
    freeaddrinfo(answers);
}

static void add_server(json_t *draft, const struct source *source, const char *url,
                       const struct policy_target *target, uint16_t ssh_port)
{
    char name[NAME_SIZE + 8];
    struct buf note = {0};
    buf_append_text(&note, source->tool);
    if (source->file) {
        buf_append_text(&note, ": CHOSEN BY THE PROJECT, in ");
        text_escape(&note, source->file, strlen(source->file));
    }
    (void)snprintf(name, sizeof name, "%s:%u", target->host, target->destination.port);
    /* No rule about requests holds for an address. And a project does not choose a local server. */
    if (!target->host[0] || (source->file && localhost_covers(target->host))) {
        buf_printf(&note, ": left out, since it could also write: --allow '%s'",
                   target->host[0] ? name : endpoint_format(&target->destination, name));
        add_to(draft, "notes", &note);
        return;
    }
    json_t *server = member(member(draft, "servers"), name);
    json_object_update_missing_new(server, json_pack("{ss si ss}", "host", target->host, "port",
                                                     target->destination.port, "protocol",
                                                     protocol_name(target->protocol)));
    add_to(server, "notes", &note);
    if (ssh_port) {
        buf_printf(&note,
                   "git is set to use SSH, which would allow a push too: --allow tcp://%s:%u",
                   target->host, ssh_port);
        add_to(server, "notes", &note);
    }
    if (strcmp(source->tool, "git") == 0)
        add_repository(server, url);
    else
        json_object_set_new(server, "is_registry", json_true());
    if (!source->file && !json_object_get(server, "addresses")) {
        member(server, "addresses");
        add_private_addresses(server, target->host);
    }
}

void draft_add(void *draft, const struct source *source)
{
    struct buf url = {0}, text = {0};
    struct policy_target target;
    uint16_t ssh_port = source->url ? convert_ssh(&url, source->url) : 0;
    if (strcmp(source->tool, "npm") == 0)
        json_object_set_new(draft, "has_npm", json_true());
    if (!source->url) {
        buf_printf(&text, "%s named no registry. `postern run --ask` will show what it needs.",
                   source->tool);
        add_to(draft, "notes", &text);
    } else if (strncasecmp(buf_text(&url), "http", 4) == 0 && strstr(buf_text(&url), "://") &&
               policy_parse_target(&target, buf_text(&url), &text) == 0) {
        add_server(draft, source, buf_text(&url), &target, ssh_port);
    }
    buf_free(&url);
    buf_free(&text);
}

/* In `pattern`, each @ stands for a member of the set. */
static void write_set(struct buf *out, const json_t *set, const char *pattern, const char *between)
{
    const char *key, *separator = "";
    const json_t *value;
    json_object_foreach ((json_t *)set, key, value) {
        buf_append_text(out, separator);
        for (const char *at = pattern; *at; at++)
            buf_append(out, *at == '@' ? key : at, *at == '@' ? strlen(key) : 1);
        separator = between;
    }
}

/* `paths` is a pattern for each repository, or NULL for any path. */
static void write_rule(struct buf *out, const json_t *server, const char *methods,
                       const char *paths)
{
    buf_printf(out, "  - host: %s\n    ports: [%u]\n    protocol: %s\n    methods: [%s]\n",
               field_text(server, "host"), (unsigned)field_number(server, "port"),
               field_text(server, "protocol"), methods);
    if (paths) {
        buf_append_text(out, "    paths: [");
        write_set(out, json_object_get(server, "repositories"), paths, ", ");
        buf_append_text(out, "]\n");
    }
    if (json_object_size(json_object_get(server, "addresses"))) {
        buf_append_text(out, "    addresses: [");
        write_set(out, json_object_get(server, "addresses"), "\"@\"", ", ");
        buf_append_text(out, "]\n");
    }
}

void draft_write(struct buf *out, const json_t *draft)
{
    buf_append_text(
        out,
        "# The remotes and registries of this project: it may read them, and not write.\n"
        "# Use it with `postern run --policy FILE`. Check first whatever the project chose.\n");
    write_set(out, json_object_get(draft, "notes"), "# @\n", "");
    buf_append_text(out, "version: 1\nallow:\n");
    const char *name;
    const json_t *server;
    json_object_foreach (json_object_get(draft, "servers"), name, server) {
        bool has_git = json_object_get(server, "repositories");
        write_set(out, json_object_get(server, "notes"), "  # @\n", "");
        if (field_flag(server, "is_registry"))
            write_rule(out, server, "GET, HEAD", NULL);
        else if (has_git)
            write_rule(out, server, "GET", "@/info/refs, @.git/info/refs");
        if (has_git)
            write_rule(out, server, "POST", "@/git-upload-pack, @.git/git-upload-pack");
    }
    if (field_flag(draft, "has_npm"))
        buf_append_text(out, "env:\n  # npm's audit is a POST, which would be denied.\n"
                             "  set: {npm_config_audit: \"false\"}\n");
}
