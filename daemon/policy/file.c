/*
 * Walks the includes, and lists the files in order of precedence: the main file, --allow, each
 * include followed by its own (those of --include first), and the profile. A file that is included
 * twice counts twice against the limits, which so bound the whole expansion.
 */
#include "policy/file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "policy/model.h"
#include "policy/shipped.h"

enum {
    MAX_FILES = 256,
    MAX_DEPTH = 16,
};

/* A file whose includes are being read. */
struct level {
    struct buf name;            /* the path, or "<NAME>" for a fragment */
    struct buf identity;        /* the name without "." and "..", to recognise a cycle */
    size_t part;                /* its position in the source */
    const struct include *next; /* the first include that is not yet read */
};

struct loader {
    const struct policy_input *input;
    struct policy_source *source;
    struct buf *error;
    struct level stack[MAX_DEPTH + 2];
    uint16_t file_count;
    size_t total_bytes;
};

struct policy_file *policy_file_new(enum policy_file_kind kind, const char *name, struct buf *text)
{
    size_t size = strlen(name) + 1;
    struct policy_file *file = text->failed ? NULL : calloc(1, sizeof *file + size);
    if (!file) {
        buf_free(text);
        return NULL;
    }
    file->references = 1;
    file->kind = kind;
    file->text = *text;
    *text = (struct buf){0};
    memcpy(file->name, name, size);
    return file;
}

struct policy_file *policy_file_ref(struct policy_file *file)
{
    file->references++;
    return file;
}

void policy_file_unref(struct policy_file *file)
{
    if (!file || --file->references > 0)
        return;
    list_remove(&file->link);
    schema_free(file->content);
    buf_free(&file->text);
    free(file);
}

int policy_source_add(struct policy_source *source, struct policy_file *file,
                      struct policy_place place)
{
    struct policy_part *parts = file ? grow(source->parts, source->count, sizeof *parts) : NULL;
    if (!parts) {
        policy_file_unref(file);
        return -ENOMEM;
    }
    parts[source->count++] = (struct policy_part){.file = file, .place = place};
    source->parts = parts;
    return 0;
}

bool policy_source_has(const struct policy_source *source, const struct policy_file *file)
{
    for (size_t i = 0; i < source->count; i++)
        if (source->parts[i].file == file)
            return true;
    return false;
}

void policy_source_free(struct policy_source *source)
{
    for (size_t i = 0; i < source->count; i++)
        policy_file_unref(source->parts[i].file);
    free(source->parts);
    *source = (struct policy_source){0};
}

/* The same files in the same order have the same places. */
bool policy_source_equal(const struct policy_source *one, const struct policy_source *other)
{
    bool equal = one->count == other->count && one->mode == other->mode;
    for (size_t i = 0; equal && i < one->count; i++)
        equal = one->parts[i].file == other->parts[i].file;
    return equal;
}

const struct policy_file *policy_file_at(const struct policy *policy, size_t index)
{
    const struct policy_source *source = policy_source(policy);
    for (size_t i = 0; i < source->count; i++) {
        const struct policy_file *file = source->parts[i].file;
        if ((file->kind == POLICY_FILE_MAIN || file->kind == POLICY_FILE_INCLUDE) && index-- == 0)
            return file;
    }
    return NULL;
}

const struct policy_file *policy_root_at(const struct policy *policy, size_t index)
{
    const struct policy_source *source = policy_source(policy);
    for (size_t i = 0; i < source->count; i++)
        if (source->parts[i].is_root && index-- == 0)
            return source->parts[i].file;
    return NULL;
}

/* Takes `file`, and returns a reference to it or to its equal in the cache. */
static struct policy_file *share_file(struct policy_cache *cache, struct policy_file *file)
{
    list_each (node, &cache->files) {
        struct policy_file *known = CONTAINER_OF(node, struct policy_file, link);
        if (known->kind == file->kind && buf_size(&known->text) == buf_size(&file->text) &&
            strcmp(known->name, file->name) == 0 &&
            memcmp(buf_data(&known->text), buf_data(&file->text), buf_size(&file->text)) == 0) {
            policy_file_unref(file);
            return policy_file_ref(known);
        }
    }
    file->id = ++cache->last_id;
    list_append(&cache->files, &file->link);
    return file;
}

/* Takes `text`. */
static int add_file(struct loader *loader, struct level *level, enum policy_file_kind kind,
                    struct buf *text)
{
    text->failed |= level->name.failed;
    struct policy_file *file = policy_file_new(kind, buf_text(&level->name), text);
    if (file && loader->input->cache)
        file = share_file(loader->input->cache, file);
    struct policy_place place = {.number = kind < POLICY_FILE_INCLUDE ? 0 : loader->file_count++};
    if (kind == POLICY_FILE_PROFILE)
        place.number = POLICY_PLACE_PROFILE;
    level->part = loader->source->count;
    int result = policy_source_add(loader->source, file, place);
    if (result == 0)
        result = schema_parse(file, loader->error);
    if (result == 0) {
        level->next = file->content->includes;
        loader->source->parts[level->part].is_root = kind == POLICY_FILE_MAIN;
    }
    return result; // NOLINT(clang-analyzer-unix.Malloc): it cannot count references
}

static void level_free(struct level *level)
{
    buf_free(&level->name);
    buf_free(&level->identity);
}

/* Symbolic links are not seen here: a cycle through one ends at the depth limit instead. */
static int set_identity(struct level *level)
{
    const char *path = buf_text(&level->name);
    struct buf *out = &level->identity;
    buf_append_text(out, path[0] == '/' ? "root" : "here");
    for (size_t depth = 0; *path; path += strspn(path, "/")) {
        size_t size = strcspn(path, "/");
        bool up = size == 2 && strncmp(path, "..", 2) == 0;
        if (up && depth > 0 && !out->failed) {
            out->end = (size_t)((uint8_t *)memrchr(out->memory, '/', out->end) - out->memory);
            depth--;
        } else if (size > 1 || (size == 1 && path[0] != '.')) {
            buf_printf(out, "/%.*s", (int)size, path);
            depth += !up;
        }
        path += size;
    }
    return level->name.failed || out->failed ? -ENOMEM : 0;
}

/* Reads the file that stack[depth] names. */
static int read_file(struct loader *loader, size_t depth, struct buf *text, struct buf *cause)
{
    struct level *stack = loader->stack, *level = &stack[depth];
    int result = set_identity(level);
    if (result < 0)
        return result;
    for (size_t i = 0; i < depth; i++) {
        if (strcmp(buf_text(&stack[i].identity), buf_text(&level->identity)) == 0)
            return refuse(cause, "include cycle: %s includes itself", buf_text(&stack[i].name));
    }
    const char *path = buf_text(&level->name);
    result = loader->input->read(loader->input->context, path, text);
    loader->total_bytes += buf_size(text);
    if (result == -EFBIG || loader->total_bytes > POLICY_MAX_BYTES)
        return refuse(cause, "%s: the policy, with its includes, is larger than %zu MiB", path,
                      POLICY_MAX_BYTES / MIB);
    if (result < 0)
        buf_printf(cause, "%.300s: cannot read the policy: %s", path, strerror(-result));
    return result;
}

static int read_fragment(const char *name, struct level *level, struct buf *text, struct buf *cause)
{
    const struct shipped *fragment = shipped_find(shipped_fragments, name);
    if (!fragment) {
        shipped_explain(cause, shipped_fragments, name);
        return -EINVAL;
    }
    buf_printf(&level->name, "<%s>", fragment->name);
    buf_append_text(text, fragment->text);
    return 0;
}

/* A credential of the main file stands for the variable that it would otherwise come from. */
static bool is_set(const void *context, const char *name)
{
    const struct loader *loader = context;
    const struct credentials *set =
        loader->input->path ? &loader->source->parts[0].file->content->settings.credentials : NULL;
    for (size_t i = 0; set && i < set->count; i++)
        if (text_matches_any(name, shipped_key_variables(&set->entries[i].credential)))
            return true;
    const char *value = loader->input->getenv(name);
    return value && *value;
}

static int load_profile(struct loader *loader, struct level *level)
{
    const struct shipped *profile = shipped_find(shipped_profiles, loader->input->profile);
    if (!profile) {
        buf_append_text(loader->error, "--profile: ");
        shipped_explain(loader->error, shipped_profiles, loader->input->profile);
        return -EINVAL;
    }
    struct buf text = {0};
    buf_printf(&level->name, "<%s>", profile->name);
    shipped_expand(&text, profile, is_set, loader);
    return add_file(loader, level, POLICY_FILE_PROFILE, &text);
}

/* Loads stack[depth]. `line` is where stack[depth - 1] names it, or zero for --include. */
static int load_include(struct loader *loader, size_t depth, const char *name, size_t line)
{
    struct level *parent = &loader->stack[depth - 1], *level = &loader->stack[depth];
    bool is_path = strpbrk(name, "./");
    if (is_path)
        spelling_join_path(&level->name, line ? buf_text(&parent->name) : "", name);

    struct buf text = {0}, cause = {0};
    int result;
    if (depth > MAX_DEPTH)
        result = refuse(&cause, "includes are nested more than %d deep", MAX_DEPTH);
    else if (loader->file_count == MAX_FILES)
        result = refuse(&cause, "the policy has more than %d files", MAX_FILES);
    else if (is_path)
        result = read_file(loader, depth, &text, &cause);
    else
        result = read_fragment(name, level, &text, &cause);

    if (result == 0)
        result =
            add_file(loader, level, is_path ? POLICY_FILE_INCLUDE : POLICY_FILE_FRAGMENT, &text);
    else if (buf_size(&cause) > 0 && line)
        buf_printf(loader->error, "%s:%zu: %s", buf_text(&parent->name), line, buf_text(&cause));
    else if (buf_size(&cause) > 0)
        buf_printf(loader->error, "--include: %s", buf_text(&cause));
    if (result == 0)
        loader->source->parts[level->part].is_root = is_path && !line;
    buf_free(&text);
    buf_free(&cause);
    return result;
}

static int load_includes(struct loader *loader)
{
    struct policy_source *source = loader->source;
    size_t top_level_count = source->count;
    struct text_list named = loader->input->include;
    for (size_t depth = 0; depth > 0 || named.count > 0 || loader->stack[0].next;) {
        struct level *level = &loader->stack[depth];
        const struct include *include = level->next;
        int result = 0;
        if (depth == 0 && named.count > 0) {
            named.count--;
            result = load_include(loader, ++depth, *named.items++, 0);
        } else if (include) {
            level->next = include->next;
            result = load_include(loader, ++depth, include->name, include->line);
        } else {
            source->parts[level->part].place.last_included = loader->file_count - 1;
            level_free(level);
            depth--;
        }
        if (result < 0)
            return result;
    }
    if (loader->input->profile && load_profile(loader, &loader->stack[1]) < 0)
        return -EINVAL;
    for (size_t i = 0; i < top_level_count; i++)
        source->parts[i].place.last_included = loader->file_count - 1;
    return 0;
}

static int load_main(struct loader *loader)
{
    const struct policy_input *input = loader->input;
    struct buf text = {0};
    buf_append_text(&loader->stack[0].name, input->path);
    int result = read_file(loader, 0, &text, loader->error);
    if (result == 0)
        result = add_file(loader, &loader->stack[0], POLICY_FILE_MAIN, &text);
    buf_free(&text);
    if (result == 0 && input->mode != POLICY_ENFORCE &&
        loader->source->parts[0].file->content->settings.mode == POLICY_CLOSED)
        return refuse(loader->error, "%s: `mode: closed` contradicts --%s", input->path,
                      policy_mode_name(input->mode));
    return result;
}

static int load_arguments(struct loader *loader)
{
    const struct policy_input *input = loader->input;
    struct buf text = {0};
    for (size_t i = 0; i < input->allow_count; i++)
        buf_append(&text, input->allow[i], strlen(input->allow[i]) + 1);
    struct level unnamed = {0};
    int result = add_file(loader, &unnamed, POLICY_FILE_ALLOW, &text);
    level_free(&unnamed);
    return result;
}

int source_load(struct policy_source *source, const struct policy_input *input, struct buf *error)
{
    struct loader loader = {.input = input, .source = source, .error = error, .file_count = 1};
    source->mode = input->mode;
    int result = input->path ? load_main(&loader) : 0;
    if (result == 0 && input->allow_count > 0)
        result = load_arguments(&loader);
    if (result == 0)
        result = load_includes(&loader);
    for (size_t i = 0; i < COUNT_OF(loader.stack); i++)
        level_free(&loader.stack[i]);
    return result;
}
