/* The `files` and `env` keys. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "policy/model.h"

enum {
    ACCESS_MAX_ENTRIES = 256
};

static const char *const keys[] = {
    [ACCESS_WRITE] = "files.write",
    [ACCESS_READ] = "files.read",
    [ACCESS_HIDE] = "files.hide",
    [ACCESS_KEEP_ENV] = "env.keep",
};

struct access_reader {
    struct settings *settings;
    enum access_kind first, last, kind; /* the keys of this mapping, and the current one */
    const char *expected;
    unsigned seen_keys;
};

const char *access_key(enum access_kind kind)
{
    return keys[kind];
}

const struct access *policy_access(const struct policy *policy, size_t index)
{
    return index < policy->settings->access_count ? &policy->settings->access[index] : NULL;
}

/* To YAML a bare `~` is null, and to whoever wrote it among paths it is the home directory. */
static bool is_bare_tilde(const struct document *document)
{
    return document->event.type == YAML_SCALAR_EVENT &&
           strcmp((const char *)document->event.data.scalar.value, "~") == 0;
}

static const char *find_fault(enum access_kind kind, const char *text)
{
    if (!text || !*text)
        return kind == ACCESS_KEEP_ENV ? "takes a list of names" : "takes a list of paths";
    if (kind == ACCESS_KEEP_ENV)
        return strpbrk(text, "=$*, ") ? "takes the bare name of each variable, as in [A, B]" : NULL;
    if (text[0] == '$')
        return "does not expand variables: write ~ for the home directory";
    if (text[0] == '~' && text[1] && text[1] != '/')
        return "knows only your own home directory, as ~/PATH";
    return NULL;
}

static int on_entry(struct document *document, void *context)
{
    const struct access_reader *reader = context;
    struct settings *settings = reader->settings;
    size_t line = document_line(document);
    const char *text = is_bare_tilde(document) ? "~" : document_scalar(document);
    const char *fault = find_fault(reader->kind, text);
    if (fault)
        return document_fail(document, line, "`%s` %s", keys[reader->kind], fault);
    if (settings->access_count == ACCESS_MAX_ENTRIES)
        return document_fail(document, line, "`files` and `env` have more than %d entries",
                             ACCESS_MAX_ENTRIES);
    struct access *entries = grow(settings->access, settings->access_count, sizeof *entries);
    if (!entries)
        return -ENOMEM;
    settings->access = entries;
    struct access *entry = &entries[settings->access_count++];
    *entry = (struct access){.kind = reader->kind, .written = strdup(text)};

    struct buf value = {0};
    bool as_written = reader->kind == ACCESS_KEEP_ENV || text[0] == '~';
    spelling_join_path(&value, as_written ? "" : document->name, text);
    buf_append_text(&value, buf_size(&value) ? "" : ".");
    if (take_text(&entry->value, &value) < 0 || !entry->written)
        return -ENOMEM;
    return document_source(document, &entry->source);
}

static int on_key(struct document *document, void *context)
{
    struct access_reader *reader = context;
    const char *name = document_scalar(document);
    enum access_kind kind = reader->first;
    while (name && kind <= reader->last && strcasecmp(name, strchr(keys[kind], '.') + 1) != 0)
        kind++;
    if (!name || kind > reader->last)
        return document_fail(document, document_line(document), "unknown key \"%.80s\": %s",
                             name ? name : "", reader->expected);
    reader->kind = kind;
    int result = document_enter(document, keys[kind], &reader->seen_keys, kind);
    if (result < 0)
        return result;
    return is_bare_tilde(document) && kind != ACCESS_KEEP_ENV
               ? on_entry(document, reader)
               : document_each_item(document, on_entry, reader);
}

static int read_mapping(struct document *document, struct access_reader reader)
{
    if (document->event.type == YAML_MAPPING_START_EVENT)
        return document_each_key(document, on_key, &reader);
    if (document->event.type == YAML_SCALAR_EVENT && !document_exact(document))
        return 0;
    return document_fail(document, document_line(document), "%s", reader.expected);
}

int access_read_files(struct settings *settings, struct document *document)
{
    return read_mapping(document, (struct access_reader){
                                      .settings = settings,
                                      .first = ACCESS_WRITE,
                                      .last = ACCESS_HIDE,
                                      .expected = "`files` takes the keys write, read and hide",
                                  });
}

int access_read_env(struct settings *settings, struct document *document)
{
    return read_mapping(document, (struct access_reader){
                                      .settings = settings,
                                      .first = ACCESS_KEEP_ENV,
                                      .last = ACCESS_KEEP_ENV,
                                      .expected = "`env` takes the key keep",
                                  });
}

void access_free(struct settings *settings)
{
    for (size_t i = 0; i < settings->access_count; i++) {
        free(settings->access[i].source);
        free(settings->access[i].written);
        free(settings->access[i].value);
    }
    free(settings->access);
}
