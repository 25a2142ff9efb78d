#include "wire/http.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "wire/addr.h"

/* The hop-by-hop fields (RFC 9110, 7.6.1), Host, and those that frame the body. */
static const char *const hop_fields[] = {
    "connection", "content-length",   "host", "http2-settings",
    "keep-alive", "proxy-connection", "te",   "transfer-encoding",
    "upgrade",
};

enum {
    CONNECTION_OPTIONS_MAX = 256
};

static const char no_memory[] = "out of memory";

/* Most names differ in their first letter, so comparing that first saves a call. */
static bool is_named(const char *name, const char *other)
{
    return (name[0] | 0x20) == (other[0] | 0x20) && strcasecmp(name, other) == 0;
}

bool http_fields_next(const struct buf *fields, struct http_field *field)
{
    const char *start = (const char *)buf_data(fields), *end = start + buf_size(fields);
    const char *next = field->value ? field->value + strlen(field->value) + 1 : start;
    /* The last field of a message that was refused, or is still coming, may lack its end. */
    const char *name_end = memchr(next, '\0', (size_t)(end - next));
    if (fields->failed || !name_end || !memchr(name_end + 1, '\0', (size_t)(end - name_end - 1)))
        return false;
    field->name = next;
    field->value = name_end + 1;
    return true;
}

void http_fields_add(struct buf *fields, const char *name, const char *value)
{
    buf_append(fields, name, strlen(name) + 1);
    buf_append(fields, value, strlen(value) + 1);
}

const char *http_fields_get(const struct buf *fields, const char *name)
{
    for (struct http_field field = {0}; http_fields_next(fields, &field);) {
        if (is_named(field.name, name))
            return field.value;
    }
    return NULL;
}

void http_fields_drop(struct buf *fields, bool (*unwanted)(const char *name, const void *context),
                      const void *context)
{
    struct buf kept = {.failed = fields->failed, .secret = fields->secret};
    for (struct http_field field = {0}; http_fields_next(fields, &field);) {
        if (!unwanted(field.name, context))
            http_fields_add(&kept, field.name, field.value);
    }
    buf_free(fields);
    *fields = kept;
}

static int fold_like_cgi(char c)
{
    if (c >= 'A' && c <= 'Z')
        return c - 'A' + 'a';
    return c == '\0' || (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') ? c : '_';
}

bool http_names_alike(const char *name, const char *other)
{
    while (*name && fold_like_cgi(*name) == fold_like_cgi(*other))
        name++, other++;
    return !*name && !*other;
}

static size_t count_fields(const struct buf *fields, const char *name)
{
    size_t count = 0;
    for (struct http_field field = {0}; http_fields_next(fields, &field);)
        count += is_named(field.name, name);
    return count;
}

bool http_is_token_char(uint8_t c)
{
    return isalnum(c) || (c != '\0' && strchr("!#$%&'*+-.^_`|~", c));
}

size_t http_token_size(const char *text)
{
    size_t size = 0;
    while (http_is_token_char((uint8_t)text[size]))
        size++;
    return size;
}

bool http_is_token(const char *text)
{
    return text[0] != '\0' && text[http_token_size(text)] == '\0';
}

bool http_has_control(const char *text)
{
    for (const char *c = text; *c; c++) {
        if (iscntrl((unsigned char)*c) && *c != '\t')
            return true;
    }
    return false;
}

/* Whether a comma-separated list holds `word`, with or without a "/version" or parameters. */
static bool list_has(const char *list, const char *word)
{
    while (list && *(list += strspn(list, ", \t"))) {
        size_t size = strcspn(list, ",/; \t");
        if (strncasecmp(list, word, size) == 0 && word[size] == '\0')
            return true;
        list += strcspn(list, ",");
    }
    return false;
}

bool http_is_hop_field(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(hop_fields); i++) {
        if (is_named(name, hop_fields[i]))
            return true;
    }
    return false;
}

/* Joins the values of all Connection fields (RFC 9110, 5.3). Returns false if they do not fit. */
static bool read_connection(char options[CONNECTION_OPTIONS_MAX + 1], const struct buf *fields)
{
    size_t size = 0;
    options[0] = '\0';
    for (struct http_field field = {0}; http_fields_next(fields, &field);) {
        if (!is_named(field.name, "connection"))
            continue;
        size_t value_size = strlen(field.value);
        if (size + (size > 0) + value_size > CONNECTION_OPTIONS_MAX)
            return false;
        if (size > 0)
            options[size++] = ',';
        memcpy(options + size, field.value, value_size + 1);
        size += value_size;
    }
    return true;
}

/* Validates every field, and keeps only the end-to-end ones. */
static const char *filter_fields(struct buf *fields)
{
    char connection[CONNECTION_OPTIONS_MAX + 1];
    if (!read_connection(connection, fields))
        return "the Connection header is too long";
    struct buf kept = {0};
    const char *fault = fields->failed ? no_memory : NULL;
    for (struct http_field field = {0}; !fault && http_fields_next(fields, &field);) {
        if (!http_is_token(field.name) || http_has_control(field.value))
            fault = "a header holds a character that is not allowed";
        else if (!http_is_hop_field(field.name) && !list_has(connection, field.name))
            http_fields_add(&kept, field.name, field.value);
        else if (is_named(field.name, "te") && list_has(field.value, "trailers"))
            http_fields_add(&kept, field.name, "trailers"); /* gRPC insists on it */
    }
    buf_free(fields);
    *fields = kept;
    return kept.failed ? no_memory : fault;
}

static bool copy_text(char *to, size_t capacity, const char *from, size_t size)
{
    if (size >= capacity)
        return false;
    memcpy(to, from, size);
    to[size] = '\0';
    return true;
}

/* Host, :authority and an absolute target may each give the authority. They must agree. */
static const char *set_authority(struct http_head *head, const char *text, size_t size)
{
    if (head->authority[0])
        return strlen(head->authority) == size && strncasecmp(head->authority, text, size) == 0
                   ? NULL
                   : "the request names two hosts";
    return copy_text(head->authority, sizeof head->authority, text, size) ? NULL
                                                                          : "the host is too long";
}

/* Turns "http://host/path" into a path and an authority. */
static const char *split_absolute_target(struct http_head *head)
{
    const char *target = buf_text(&head->target);
    if (strncasecmp(target, "http://", 7) != 0 && strncasecmp(target, "https://", 8) != 0)
        return NULL;
    const char *authority = strchr(target, '/') + 2;
    size_t size = strcspn(authority, "/?");
    const char *fault = set_authority(head, authority, size);
    const char *rest = authority + size;
    struct buf path = {0};
    buf_append(&path, "/", rest[0] != '/');
    buf_append_text(&path, rest);
    buf_free(&head->target);
    head->target = path;
    return fault;
}

/*
 * Read as Latin-1, these two bytes are white space, which some servers take off a target. In UTF-8
 * they never follow an ASCII character.
 */
static bool is_latin1_space(const char *target, size_t at)
{
    uint8_t c = (uint8_t)target[at];
    return (c == 0x85 || c == 0xa0) && (at == 0 || (uint8_t)target[at - 1] < 0x80);
}

static const char *check_target(struct http_head *head)
{
    const char *target = buf_text(&head->target);
    for (size_t i = 0; i < buf_size(&head->target) && !head->target.failed; i++) {
        if (iscntrl((unsigned char)target[i]) || target[i] == ' ' || target[i] == '#' ||
            is_latin1_space(target, i))
            return "the target holds a character that is not allowed";
    }
    if (target[0] == '/' || strcmp(head->method, "CONNECT") == 0 ||
        (strcmp(target, "*") == 0 && strcmp(head->method, "OPTIONS") == 0))
        return NULL;
    return "the target is not a path";
}

static const char *read_host(struct http_head *head)
{
    const char *authority = head->authority;
    struct endpoint address;
    if (!authority[0] || endpoint_parse(&address, authority, 1) == 0)
        return NULL;
    size_t size = strcspn(authority, ":");
    const char *port = authority + size + (authority[size] == ':');
    if ((port[0] && port_parse(&address.port, port, strlen(port)) < 0) ||
        name_canonical(head->host, authority, size) < 0)
        return "the host is not a name with an optional port";
    return NULL;
}

static void read_upgrade(struct http_head *head)
{
    const char *upgrade = http_fields_get(&head->fields, "upgrade");
    /* These protocols would hide further requests. A server may ignore an offer to upgrade. */
    if (!upgrade || list_has(upgrade, "h2c") || list_has(upgrade, "h2") ||
        list_has(upgrade, "http") || list_has(upgrade, "tls"))
        return;
    copy_text(head->upgrade, sizeof head->upgrade, upgrade, strlen(upgrade));
}

/* Methods are case-sensitive (RFC 9110, 9.1), but some servers would take "head" for HEAD. */
static const char *check_method(const char *method)
{
    static const char *const standard[] = {"CONNECT", "DELETE", "GET", "HEAD", "OPTIONS",
                                           "PATCH",   "POST",   "PUT", "TRACE"};
    if (!http_is_token(method))
        return "the method is not a token";
    for (size_t i = 0; i < COUNT_OF(standard); i++) {
        if (is_named(method, standard[i]) && strcmp(method, standard[i]) != 0)
            return "a standard method must be in capitals";
    }
    return NULL;
}

const char *http_finish_request(struct http_head *head)
{
    const char *fault = check_method(head->method);
    if (fault)
        return fault;
    if (count_fields(&head->fields, "host") > 1)
        return "the Host header is repeated";
    const char *host = http_fields_get(&head->fields, "host");
    fault = host ? set_authority(head, host, strlen(host)) : NULL;
    if (fault)
        return fault;
    fault = split_absolute_target(head);
    if (fault)
        return fault;
    fault = check_target(head);
    if (fault)
        return fault;
    fault = read_host(head);
    if (fault)
        return fault;
    char connection[CONNECTION_OPTIONS_MAX + 1];
    if (read_connection(connection, &head->fields) && list_has(connection, "upgrade"))
        read_upgrade(head);
    return filter_fields(&head->fields);
}

const char *http_finish_response(struct http_head *head)
{
    if (head->status < 100 || head->status > 999 || http_has_control(buf_text(&head->phrase)) ||
        strlen(buf_text(&head->phrase)) != buf_size(&head->phrase))
        return "the status line is not valid";
    if (head->status == 101)
        read_upgrade(head);
    return filter_fields(&head->fields);
}

const char *http_finish_trailers(struct buf *trailers)
{
    return filter_fields(trailers);
}

bool http_response_has_body(const struct http_head *head, bool answers_head)
{
    return !answers_head && head->status >= 200 && head->status != 204 && head->status != 304 &&
           (!head->has_length || head->length > 0);
}

const char *http_phrase(unsigned status)
{
    static const struct {
        unsigned status;
        const char *phrase;
    } phrases[] = {
        {100, "Continue"},          {200, "OK"},
        {400, "Bad Request"},       {401, "Unauthorized"},
        {403, "Forbidden"},         {404, "Not Found"},
        {408, "Request Timeout"},   {413, "Content Too Large"},
        {414, "URI Too Long"},      {421, "Misdirected Request"},
        {429, "Too Many Requests"}, {431, "Request Header Fields Too Large"},
        {502, "Bad Gateway"},
    };
    for (size_t i = 0; i < COUNT_OF(phrases); i++) {
        if (phrases[i].status == status)
            return phrases[i].phrase;
    }
    return "";
}

char *http_path(const struct http_head *head)
{
    const char *target = (const char *)buf_data(&head->target);
    const char *query = memchr(target, '?', buf_size(&head->target));
    return strndup(target, query ? (size_t)(query - target) : buf_size(&head->target));
}

void http_head_free(struct http_head *head)
{
    buf_free(&head->target);
    buf_free(&head->phrase);
    buf_free(&head->fields);
    *head = (struct http_head){0};
}

void http_message_free(struct http_message *message)
{
    http_head_free(&message->head);
    buf_free(&message->body);
    buf_free(&message->trailers);
    buf_free(&message->lines);
    *message = (struct http_message){0};
}
