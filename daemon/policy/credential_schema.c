/*
 * The keys of one entry of `credentials`. A secret may have been pasted anywhere in one, so no
 * message repeats a key or a value that is not valid.
 */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/suggest.h"
#include "policy/model.h"

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
#define KEYS_HINT                                                                             \
    "a credential takes host, header, prefix, username, keep, and file or env; its value is " \
    "never written in the policy"

enum {
    KEEP_MAX = 64
};

enum key {
    KEY_HOST,
    KEY_HEADER,
    KEY_PREFIX,
    KEY_USERNAME,
    KEY_FILE,
    KEY_ENV,
    KEY_COUNT,
};

struct entry_reader {
    struct credential *credential;
    char **values[KEY_COUNT];
    unsigned seen_keys;
    bool prefix_quoted;
};

static const char *host_fault(const char *text)
{
    if (strpbrk(text, "*:/@") || spelling_is_address(text))
        return "is one exact name, as in api.example.com, with no wildcard, scheme or port";
    return NULL;
}

static const char *header_fault(const char *text)
{
    if (!http_is_token(text))
        return "is a header's name alone, with no colon or value";
    if (http_is_hop_field(text) || strcasecmp(text, "trailer") == 0 ||
        strcasecmp(text, "expect") == 0 || strcasecmp(text, "proxy-authorization") == 0)
        return "cannot be Host, or a header about framing or a single hop";
    return NULL;
}

static const char *prefix_fault(const char *text)
{
    while (isprint((unsigned char)*text))
        text++;
    return *text ? "holds a character that is not printable ASCII" : NULL;
}

static const char *username_fault(const char *text)
{
    while (*text != ':' && !iscntrl((unsigned char)*text))
        text++;
    return *text ? "cannot hold a colon or a control character: the password is in `file` or `env`"
                 : NULL;
}

static const char *file_fault(const char *text)
{
    if (text[0] == '~' || text[0] == '$')
        return "is not expanded as in a shell: write the whole path";
    return text[0] ? NULL : "is empty";
}

static const char *env_fault(const char *text)
{
    if (strspn(text, LETTERS "_") == 0 || text[strspn(text, LETTERS "_0123456789")] != '\0')
        return "is a variable's name, as in API_TOKEN, with no '$' and no value";
    return NULL;
}

static const struct {
    const char *name;
    const char *(*fault)(const char *text);
} keys[KEY_COUNT] = {
    [KEY_HOST] = {"host", host_fault},       [KEY_HEADER] = {"header", header_fault},
    [KEY_PREFIX] = {"prefix", prefix_fault}, [KEY_USERNAME] = {"username", username_fault},
    [KEY_FILE] = {"file", file_fault},       [KEY_ENV] = {"env", env_fault},
};

static int read_value(struct document *document, struct entry_reader *reader, enum key key)
{
    size_t line = document_line(document);
    const char *text = key == KEY_PREFIX ? document_exact(document) : document_scalar(document);
    const char *fault = text ? keys[key].fault(text) : "takes one value";
    if (!text || fault)
        return document_fail(document, line, "a credential's `%s` %s", keys[key].name, fault);

    char host[NAME_SIZE];
    if (key == KEY_HOST) {
        struct buf cause = {0};
        int result = document_report(document, line, spelling_name(host, text, &cause), &cause);
        if (result < 0)
            return result;
        text = host;
    } else if (key == KEY_PREFIX) {
        reader->prefix_quoted = document->event.data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
        text += strspn(text, " ");
    }
    *reader->values[key] = strdup(text);
    return *reader->values[key] ? 0 : -ENOMEM;
}

static int on_kept_name(struct document *document, void *context)
{
    struct credential *credential = context;
    char *name = document_scalar(document);
    if (!name || !http_is_token(name) || strchr(name, '*'))
        return document_fail(document, document_line(document),
                             "a credential's `keep` lists whole names of headers or query "
                             "parameters, as in [Cookie, key], with no value or wildcard");
    if (credential->keep_count == KEEP_MAX)
        return document_fail(document, document_line(document),
                             "a credential's `keep` lists at most %d names", KEEP_MAX);
    for (char *c = name; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    size_t at = 0;
    while (at < credential->keep_count && strcmp(credential->keep[at], name) < 0)
        at++;
    if (at < credential->keep_count && strcmp(credential->keep[at], name) == 0)
        return 0;

    char **keep = grow(credential->keep, credential->keep_count, sizeof *keep);
    if (!keep)
        return -ENOMEM;
    credential->keep = keep;
    memmove(keep + at + 1, keep + at, (credential->keep_count++ - at) * sizeof *keep);
    keep[at] = strdup(name);
    return keep[at] ? 0 : -ENOMEM;
}

static int on_key(struct document *document, void *context)
{
    struct entry_reader *reader = context;
    const char *name = document_scalar(document);
    if (name && strcasecmp(name, "keep") == 0) {
        int result = document_enter(document, "keep", &reader->seen_keys, KEY_COUNT);
        return result < 0 ? result : document_each_item(document, on_kept_name, reader->credential);
    }
    struct suggestion near = {.typed = name};
    suggest_consider(&near, "keep");
    for (enum key key = 0; name && key < KEY_COUNT; key++) {
        suggest_consider(&near, keys[key].name);
        if (strcasecmp(name, keys[key].name) == 0) {
            int result = document_enter(document, keys[key].name, &reader->seen_keys, key);
            return result < 0 ? result : read_value(document, reader, key);
        }
    }
    return document_fail(document, document_line(document), "unknown key%s: " KEYS_HINT,
                         suggest_text(&near, ""));
}

static const char *entry_fault(const struct credential *credential)
{
    if (!credential->host)
        return "the credential has no `host`";
    if (!credential->file == !credential->env)
        return "a credential comes from `file` or from `env`: give one of them";
    if (credential->username && credential->prefix)
        return "`username` sends the credential as Basic, which takes no `prefix`";
    return NULL;
}

/* YAML drops the space after an unquoted word. A scheme always has one (RFC 9110, 11.4). */
static int finish_prefix(struct credential *credential, bool quoted, struct buf *cause)
{
    const char *written = credential->prefix ? credential->prefix : "";
    size_t size = strlen(written);
    bool is_scheme = size > 0 && strspn(written, LETTERS) == size &&
                     strcasecmp(credential->header, "authorization") == 0;
    if (!is_scheme && !quoted && size > 0 && isalnum((unsigned char)written[size - 1]))
        return refuse(cause, "an unquoted `prefix` loses a final space: put it in quotes, with or "
                             "without one, as in \"Bearer \"");
    struct buf prefix = {0};
    buf_printf(&prefix, "%s%s", written, is_scheme ? " " : "");
    free(credential->prefix);
    return take_text(&credential->prefix, &prefix);
}

static int finish(struct credential_entry *entry, const char *policy_path, bool prefix_quoted,
                  struct buf *cause)
{
    struct credential *credential = &entry->credential;
    if (entry->written_file) {
        struct buf path = {0};
        spelling_join_path(&path, policy_path, entry->written_file);
        if (take_text(&credential->file, &path) < 0)
            return -ENOMEM;
    }
    const char *fault = entry_fault(credential);
    if (fault)
        return refuse(cause, "%s", fault);
    if (!credential->header)
        credential->header = strdup("Authorization");
    if (!credential->header)
        return -ENOMEM;
    for (size_t i = 0; i < credential->keep_count; i++) {
        if (http_names_alike(credential->keep[i], credential->header))
            return refuse(cause, "`keep` cannot list the header that the credential sets");
    }
    return finish_prefix(credential, prefix_quoted, cause);
}

int credentials_read(struct credentials *set, struct document *document)
{
    size_t line = document_line(document);
    if (document->event.type != YAML_MAPPING_START_EVENT)
        return document_fail(document, line, "expected keys: " KEYS_HINT);
    struct credential_entry *entries = grow(set->entries, set->count, sizeof *entries);
    if (!entries)
        return -ENOMEM;
    set->entries = entries;
    struct credential_entry *entry = &entries[set->count];
    *entry = (struct credential_entry){.number = set->count++};

    struct credential *credential = &entry->credential;
    struct entry_reader reader = {.credential = credential,
                                  .values = {[KEY_HOST] = &credential->host,
                                             [KEY_HEADER] = &credential->header,
                                             [KEY_PREFIX] = &credential->prefix,
                                             [KEY_USERNAME] = &credential->username,
                                             [KEY_FILE] = &entry->written_file,
                                             [KEY_ENV] = &credential->env}};
    int result = document_source(document, &credential->source);
    if (result == 0)
        result = document_each_key(document, on_key, &reader);
    if (result < 0)
        return result;
    struct buf cause = {0};
    result = finish(entry, document->name, reader.prefix_quoted, &cause);
    return document_report(document, line, result, &cause);
}
