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
#define HOST_FAULT "is one exact name, as in api.example.com, with no wildcard, scheme or port"
#define AWS_HINT "a credential's `aws` is written as {profile: agent, services: [s3]}"
#define KEYS_HINT                                                                              \
    "a credential takes host, header, prefix, username, keep, aws, refresh, and file, env or " \
    "command; its value is never written in the policy"

enum {
    KEEP_MAX = 64,
    WORDS_MAX = 64,
    DEFAULT_REFRESH_MS = 5 * 60 * 1000,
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
    unsigned seen_keys, seen_aws_keys;
    bool has_aws;
    bool prefix_quoted;
};

static const char *host_fault(const char *text)
{
    text += strncmp(text, "*.", 2) == 0 ? 2 : 0;
    if (strpbrk(text, "*:/@") || spelling_is_address(text))
        return HOST_FAULT;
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

    char host[PATTERN_SIZE];
    if (key == KEY_HOST) {
        struct buf cause = {0};
        int result = document_report(document, line, spelling_pattern(host, text, &cause), &cause);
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

/* Adds to a list that ends with NULL. */
static int on_word(struct document *document, void *context)
{
    char ***list = context;
    const char *text = document_exact(document);
    size_t count = 0;
    while (*list && (*list)[count])
        count++;
    if (!text || count == WORDS_MAX)
        return document_fail(document, document_line(document),
                             "a credential's `command` and `aws.services` list up to %d words",
                             WORDS_MAX);
    char **words = (char **)reallocarray((void *)*list, count + 2, sizeof *words);
    if (!words)
        return -ENOMEM;
    *list = words;
    words[count + 1] = NULL;
    return (words[count] = strdup(text)) ? 0 : -ENOMEM;
}

static int read_keep(struct document *document, void *context)
{
    return document_each_item(document, on_kept_name, ((struct entry_reader *)context)->credential);
}

static int read_command(struct document *document, void *context)
{
    char ***command = &((struct entry_reader *)context)->credential->command;
    size_t line = document_line(document);
    int result = document_each_item(document, on_word, (void *)command);
    const char *program = *command ? **command : NULL;
    if (result == 0 && (!program || !*program || (*program != '/' && strpbrk(program, "/ ~$"))))
        return document_fail(document, line,
                             "a credential's `command` is a list of words, as in [gh, auth, "
                             "token], and the first is a program's name or its whole path");
    return result;
}

static int read_refresh(struct document *document, void *context)
{
    struct credential *credential = ((struct entry_reader *)context)->credential;
    const char *text = document_scalar(document);
    struct buf cause = {0};
    int result = policy_parse_duration(&credential->refresh_ms, text ? text : "", &cause);
    buf_free(&cause);
    if (result < 0)
        return document_fail(document, document_line(document),
                             "a credential's `refresh` is a duration, such as 10m");
    return 0;
}

static int on_aws_key(struct document *document, void *context)
{
    struct entry_reader *reader = context;
    struct credential *credential = reader->credential;
    const char *name = document_scalar(document);
    bool is_profile = name && strcasecmp(name, "profile") == 0;
    if (!is_profile && !(name && strcasecmp(name, "services") == 0))
        return document_fail(document, document_line(document), AWS_HINT);
    int result = document_enter(document, is_profile ? "profile" : "services",
                                &reader->seen_aws_keys, is_profile);
    if (result < 0 || !is_profile)
        return result ? result
                      : document_each_item(document, on_word, (void *)&credential->aws_services);
    const char *profile = document_scalar(document);
    if (!profile || !*profile)
        return document_fail(document, document_line(document), AWS_HINT);
    return (credential->aws_profile = strdup(profile)) ? 0 : -ENOMEM;
}

static int read_aws(struct document *document, void *context)
{
    ((struct entry_reader *)context)->has_aws = true;
    if (document->event.type != YAML_MAPPING_START_EVENT)
        return document_fail(document, document_line(document), AWS_HINT);
    return document_each_key(document, on_aws_key, context);
}

static int on_key(struct document *document, void *context)
{
    static const struct {
        const char *name;
        document_visitor *read;
    } others[] = {{"keep", read_keep},
                  {"command", read_command},
                  {"refresh", read_refresh},
                  {"aws", read_aws}};
    struct entry_reader *reader = context;
    const char *name = document_scalar(document);
    struct suggestion near = {.typed = name};
    for (size_t i = 0; name && i < COUNT_OF(others); i++) {
        suggest_consider(&near, others[i].name);
        if (strcasecmp(name, others[i].name) == 0) {
            int result =
                document_enter(document, others[i].name, &reader->seen_keys, KEY_COUNT + i);
            return result < 0 ? result : others[i].read(document, reader);
        }
    }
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

static const char *aws_fault(const struct credential *credential)
{
    if (!credential->aws_services)
        return AWS_HINT;
    for (char *const *service = credential->aws_services; *service; service++)
        if (!**service || (*service)[strspn(*service, LETTERS "0123456789-*")])
            return "`aws.services` lists the names that requests are signed for, as in [s3, sqs]";
    if (credential->header || credential->prefix || credential->username || credential->env)
        return "a credential with `aws` takes no `header`, `prefix`, `username` or `env`";
    if (!credential->aws_profile == !credential->command ||
        (credential->command && credential->file))
        return "AWS keys come from `aws.profile` or from `command`: give one of them";
    return NULL;
}

static const char *entry_fault(const struct credential *credential, bool has_aws)
{
    if (!credential->host)
        return "the credential has no `host`";
    if (credential->refresh_ms && !credential->command)
        return "`refresh` is for a `command`: a file is read again whenever it changes";
    if (has_aws)
        return aws_fault(credential);
    if (credential->host[0] == '*')
        return "a credential's `host` " HOST_FAULT;
    if (!!credential->file + !!credential->env + !!credential->command != 1)
        return "a credential comes from `file`, `env` or `command`: give one of them";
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

static int finish(struct credential_entry *entry, const char *policy_path,
                  const struct entry_reader *reader, struct buf *cause)
{
    struct credential *credential = &entry->credential;
    if (entry->written_file) {
        struct buf path = {0};
        spelling_join_path(&path, policy_path, entry->written_file);
        if (take_text(&credential->file, &path) < 0)
            return -ENOMEM;
    }
    const char *fault = entry_fault(credential, reader->has_aws);
    if (fault)
        return refuse(cause, "%s", fault);
    if (credential->command && !credential->refresh_ms)
        credential->refresh_ms = DEFAULT_REFRESH_MS;
    if (!credential->header)
        credential->header = strdup("Authorization");
    if (!credential->header)
        return -ENOMEM;
    for (size_t i = 0; i < credential->keep_count; i++) {
        if (http_names_alike(credential->keep[i], credential->header))
            return refuse(cause, "`keep` cannot list the header that the credential sets");
    }
    return finish_prefix(credential, reader->prefix_quoted, cause);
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
    result = finish(entry, document->name, &reader, &cause);
    return document_report(document, line, result, &cause);
}
