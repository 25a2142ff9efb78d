#include "ipc/policy_source.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "sys/files.h"
#include "wire/reader.h"

/* A source is a series of items: a kind, a four-byte length, that many bytes and a NUL. */
enum item_kind {
    ITEM_END,
    ITEM_MAIN_PATH,
    ITEM_ALLOW,
    ITEM_OBSERVE,
    ITEM_GRANT,
    ITEM_CLOSED,
    ITEM_FILE_PATH,
    ITEM_FILE_TEXT, /* follows its path */
};

struct item {
    enum item_kind kind;
    const char *text;
    size_t size;
};

static void append_item(struct buf *source, uint8_t kind, const void *data, size_t size)
{
    uint32_t length = htonl((uint32_t)size);
    buf_append(source, &kind, sizeof kind);
    buf_append(source, &length, sizeof length);
    buf_append(source, data, size);
    buf_append(source, "", 1);
}

static bool next_item(struct reader *reader, struct item *item)
{
    item->kind = reader_uint(reader, 1);
    struct reader data = reader_vector(reader, 4);
    item->text = (const char *)data.data;
    item->size = data.size;
    return reader_uint(reader, 1) == 0 && !reader->failed;
}

static struct reader items_of(const struct buf *source)
{
    return reader_make(buf_data(source), buf_size(source));
}

struct keeping {
    const struct policy_input *input;
    struct buf *source;
};

static int read_and_keep(void *context, const char *path, struct buf *text)
{
    const struct keeping *keeping = context;
    const struct policy_input *input = keeping->input;
    size_t before = buf_size(text);
    int error = input->read ? input->read(input->context, path, text)
                            : file_read(path, POLICY_MAX_BYTES, text);
    if (error)
        return error;
    append_item(keeping->source, ITEM_FILE_PATH, path, strlen(path));
    append_item(keeping->source, ITEM_FILE_TEXT, buf_data(text) + before, buf_size(text) - before);
    return 0;
}

int policy_source_load(struct policy **policy, const struct policy_input *input, struct buf *source,
                       struct buf *error)
{
    if (input->path)
        append_item(source, ITEM_MAIN_PATH, input->path, strlen(input->path));
    for (size_t i = 0; i < input->allow_count; i++)
        append_item(source, ITEM_ALLOW, input->allow[i], strlen(input->allow[i]));
    if (input->observe)
        append_item(source, ITEM_OBSERVE, "", 0);

    struct policy_input keeping = *input;
    keeping.read = read_and_keep;
    keeping.context = &(struct keeping){input, source};
    int result = policy_parse(policy, &keeping, error);
    if (result || !source->failed)
        return result;
    policy_unref(*policy);
    *policy = NULL;
    buf_append_text(error, "out of memory");
    return -ENOMEM;
}

void policy_source_grant(struct buf *source, const char *rule)
{
    append_item(source, ITEM_GRANT, rule, strlen(rule));
}

void policy_source_close(struct buf *source)
{
    append_item(source, ITEM_CLOSED, "", 0);
}

/* The parser asks for the same files in the same order, so the context is a cursor. */
static int read_kept(void *context, const char *path, struct buf *text)
{
    struct item item;
    while (next_item(context, &item)) {
        if (item.kind != ITEM_FILE_PATH)
            continue;
        if (strcmp(item.text, path) != 0 || !next_item(context, &item))
            break;
        buf_append(text, item.text, item.size);
        return text->failed ? -ENOMEM : 0;
    }
    return -ENOENT;
}

int policy_source_parse(struct policy **policy, const struct buf *source, struct buf *error)
{
    struct item item;
    size_t count = 1;
    for (struct reader reader = items_of(source); next_item(&reader, &item);)
        count++;
    const char **allow = calloc(count, sizeof *allow);
    if (!allow)
        return -ENOMEM;

    struct buf grants = {0};
    bool closed = false;
    struct reader files = items_of(source);
    struct policy_input input = {.allow = allow, .read = read_kept, .context = &files};
    for (struct reader reader = items_of(source); next_item(&reader, &item);) {
        if (item.kind == ITEM_MAIN_PATH)
            input.path = item.text;
        else if (item.kind == ITEM_ALLOW)
            allow[input.allow_count++] = item.text;
        else if (item.kind == ITEM_OBSERVE)
            input.observe = true;
        else if (item.kind == ITEM_GRANT)
            buf_append(&grants, item.text, item.size + 1);
        else if (item.kind == ITEM_CLOSED)
            closed = true;
    }
    int result = policy_parse(policy, &input, error);
    if (result == 0 && (buf_size(&grants) || grants.failed)) {
        struct policy *base = *policy;
        result = policy_grant(policy, base, &grants, error);
        policy_unref(base);
    }
    if (result == 0 && closed)
        *policy = policy_closed(*policy);
    buf_free(&grants);
    free(allow);
    return result;
}

const char *policy_source_file(const struct buf *source, size_t index)
{
    struct item item;
    for (struct reader reader = items_of(source); next_item(&reader, &item);)
        if (item.kind == ITEM_FILE_PATH && index-- == 0)
            return item.text;
    return NULL;
}

bool policy_source_text(const struct buf *source, const char *path, struct buf *text)
{
    struct item item;
    for (struct reader reader = items_of(source); next_item(&reader, &item);) {
        if (item.kind == ITEM_FILE_PATH && strcmp(item.text, path) == 0 &&
            next_item(&reader, &item)) {
            buf_append(text, item.text, item.size);
            return true;
        }
    }
    return false;
}
