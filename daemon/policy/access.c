/* The `files`, `env`, `command` and `quiet` keys. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/suggest.h"
#include "policy/model.h"

enum {
    ACCESS_MAX_ENTRIES = 256
};

static const char *const keys[] = {
    [ACCESS_WRITE] = "files.write", [ACCESS_READ] = "files.read",
    [ACCESS_HIDE] = "files.hide",   [ACCESS_PRIVATE] = "files.private",
    [ACCESS_TEXT] = "files.text",   [ACCESS_KEEP_ENV] = "env.keep",
    [ACCESS_SET_ENV] = "env.set",   [ACCESS_COMMAND] = "command",
    [ACCESS_QUIET] = "quiet",
};

struct access_reader {
    struct settings *settings;
    enum access_kind first, last, kind; /* the keys of this mapping, and the current one */
    const char *expected;
    unsigned seen_keys;
    size_t word_count;
};

const char *access_key(enum access_kind kind)
{
    return keys[kind];
}

const struct access *policy_access(const struct policy *policy, size_t index)
{
    for (size_t i = 0; i < policy->source.count; i++) {
        const struct settings *settings = &policy->source.parts[i].file->content->settings;
        if (index < settings->access_count)
            return &settings->access[index];
        index -= settings->access_count;
    }
    return NULL;
}

bool policy_is_quiet(const struct policy *policy, const char *host, const char *program)
{
    const char *slash = program ? strrchr(program, '/') : NULL;
    const struct access *entry;
    for (size_t i = 0; slash && (entry = policy_access(policy, i)); i++)
        if (entry->kind == ACCESS_QUIET && strcasecmp(entry->value, host) == 0 &&
            strcmp(entry->text, slash + 1) == 0)
            return true;
    return false;
}

void policy_list_command(const struct policy *policy, struct buf *words)
{
    const struct settings *files[] = {policy->settings, policy->profile};
    for (size_t i = 0; i < COUNT_OF(files) && buf_size(words) == 0; i++)
        for (size_t at = 0; at < files[i]->access_count; at++)
            if (files[i]->access[at].kind == ACCESS_COMMAND)
                buf_append(words, &files[i]->access[at].value, sizeof(char *));
}

/* To YAML a bare `~` is null, and to whoever wrote it among paths it is the home directory. */
static bool is_bare_tilde(const struct document *document)
{
    return document->event.type == YAML_SCALAR_EVENT &&
           strcmp((const char *)document->event.data.scalar.value, "~") == 0;
}

static bool takes_paths(enum access_kind kind)
{
    return kind < ACCESS_KEEP_ENV;
}

static bool takes_pairs(enum access_kind kind)
{
    return kind == ACCESS_TEXT || kind == ACCESS_SET_ENV || kind == ACCESS_QUIET;
}

static const char *find_fault(enum access_kind kind, const char *text)
{
    if (kind == ACCESS_COMMAND)
        return text ? NULL : "takes a list of words";
    if (!text || !*text)
        return takes_paths(kind) ? "takes a list of paths" : "takes a list of names";
    if (kind == ACCESS_QUIET)
        return strpbrk(text, "*/:") ? "takes the exact name of each host" : NULL;
    if (!takes_paths(kind))
        return strpbrk(text, "=$*, ") ? "takes the bare name of each variable, as in [A, B]" : NULL;
    if (text[0] == '$')
        return "does not expand variables: write ~ for the home directory";
    if (text[0] == '~' && text[1] && text[1] != '/')
        return "knows only your own home directory, as ~/PATH";
    return NULL;
}

/* Steps from the key of a pair to its value. */
static int read_text(struct document *document, struct access *entry, struct buf *written)
{
    int result = document_next(document);
    if (result < 0)
        return result;
    const char *text = document_exact(document);
    if (!text)
        return document_fail(document, document_line(document), "`%s` takes a text for %.80s",
                             keys[entry->kind], buf_text(written));
    buf_printf(written, " = %s", text);
    return (entry->text = strdup(text)) ? 0 : -ENOMEM;
}

static bool is_repeat(const struct settings *settings, const struct access *entry)
{
    for (const struct access *each = settings->access; each < entry; each++)
        if (each->kind == entry->kind && strcmp(each->value, entry->value) == 0)
            return true;
    return false;
}

static int on_entry(struct document *document, void *context)
{
    struct access_reader *reader = context;
    struct settings *settings = reader->settings;
    enum access_kind kind = reader->kind;
    size_t line = document_line(document);
    const char *text =
        kind == ACCESS_COMMAND ? document_exact(document) : document_scalar(document);
    if (is_bare_tilde(document))
        text = "~";
    const char *fault = find_fault(kind, text);
    if (!text || fault)
        return document_fail(document, line, "`%s` %s", keys[kind], fault);
    if (settings->access_count == ACCESS_MAX_ENTRIES)
        return document_fail(document, line, "`files` and `env` have more than %d entries",
                             ACCESS_MAX_ENTRIES);
    struct access *entries = grow(settings->access, settings->access_count, sizeof *entries);
    if (!entries)
        return -ENOMEM;
    settings->access = entries;
    struct access *entry = &entries[settings->access_count++];
    *entry = (struct access){.kind = kind};

    struct buf value = {0}, written = {0};
    if (takes_paths(kind)) {
        spelling_join_path(&value, text[0] == '~' ? "" : document->name, text);
        buf_append_text(&value, buf_size(&value) ? "" : ".");
    } else {
        buf_append_text(&value, text);
    }
    if (take_text(&entry->value, &value) < 0 || document_source(document, &entry->source) < 0)
        return -ENOMEM;
    if (kind == ACCESS_COMMAND)
        buf_printf(&written, "word %zu: ", ++reader->word_count);
    buf_append_text(&written, text);
    int result = 0;
    if (takes_pairs(kind))
        result = is_repeat(settings, entry)
                     ? document_fail(document, line, "`%s` has %.80s twice", keys[kind], text)
                     : read_text(document, entry, &written);
    return take_text(&entry->written, &written) < 0 ? -ENOMEM : result;
}

static int read_pairs(struct document *document, struct access_reader *reader)
{
    if (document->event.type == YAML_MAPPING_START_EVENT)
        return document_each_key(document, on_entry, reader);
    return document_fail(document, document_line(document), "`%s` takes pairs, as in {A: B, C: D}",
                         keys[reader->kind]);
}

static int on_key(struct document *document, void *context)
{
    struct access_reader *reader = context;
    struct suggestion near = {.typed = document_scalar(document)};
    enum access_kind kind = reader->first;
    for (; near.typed && kind <= reader->last; kind++) {
        if (strcasecmp(near.typed, strchr(keys[kind], '.') + 1) == 0)
            break;
        suggest_consider(&near, strchr(keys[kind], '.') + 1);
    }
    if (!near.typed || kind > reader->last)
        return document_fail(document, document_line(document), "unknown key \"%.80s\"%s: %s",
                             near.typed ? near.typed : "", suggest_text(&near, ""),
                             reader->expected);
    reader->kind = kind;
    int result = document_enter(document, keys[kind], &reader->seen_keys, kind);
    if (result < 0)
        return result;
    if (takes_pairs(kind))
        return read_pairs(document, reader);
    return is_bare_tilde(document) && takes_paths(kind)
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
    return read_mapping(
        document, (struct access_reader){
                      .settings = settings,
                      .first = ACCESS_WRITE,
                      .last = ACCESS_TEXT,
                      .expected = "`files` takes the keys write, read, hide, private and text",
                  });
}

int access_read_env(struct settings *settings, struct document *document)
{
    return read_mapping(document, (struct access_reader){
                                      .settings = settings,
                                      .first = ACCESS_KEEP_ENV,
                                      .last = ACCESS_SET_ENV,
                                      .expected = "`env` takes the keys keep and set",
                                  });
}

int access_read_command(struct settings *settings, struct document *document)
{
    const char *line = document_scalar(document);
    if (line && strchr(line, ' '))
        return document_fail(document, document_line(document),
                             "no shell splits `command`: write a list, as in [npm, test]");
    return document_each_item(document, on_entry,
                              &(struct access_reader){settings, .kind = ACCESS_COMMAND});
}

int access_read_quiet(struct settings *settings, struct document *document)
{
    return read_pairs(document, &(struct access_reader){settings, .kind = ACCESS_QUIET});
}

void access_free(struct settings *settings)
{
    for (size_t i = 0; i < settings->access_count; i++) {
        free(settings->access[i].source);
        free(settings->access[i].written);
        free(settings->access[i].value);
        free(settings->access[i].text);
    }
    free(settings->access);
}
