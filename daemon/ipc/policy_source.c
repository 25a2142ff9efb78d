/* Both ends are the same binary, so structs are sent as they are. None has padding. */
#include "ipc/policy_source.h"

#include <errno.h>

#include "wire/reader.h"

/* The name follows, with a NUL, and then the text. */
struct file_head {
    uint64_t id, kind;
};

/* The parts follow, and then the grants. */
struct source_head {
    uint32_t part_count, mode;
};

struct sent_part {
    uint64_t file_id;
    uint32_t number, last_included;
};

void policy_file_write(struct buf *out, const struct policy_file *file)
{
    buf_append(out, &(struct file_head){file->id, file->kind}, sizeof(struct file_head));
    buf_append(out, file->name, strlen(file->name) + 1);
    buf_append(out, buf_data(&file->text), buf_size(&file->text));
}

void policy_source_write(struct buf *out, const struct policy *policy)
{
    const struct policy_source *source = policy_source(policy);
    struct source_head head = {(uint32_t)source->count, source->mode};
    buf_append(out, &head, sizeof head);
    for (size_t i = 0; i < source->count; i++) {
        const struct policy_part *part = &source->parts[i];
        struct sent_part sent = {part->file->id, part->place.number, part->place.last_included};
        buf_append(out, &sent, sizeof sent);
    }
    buf_append(out, buf_data(policy_grants(policy)), buf_size(policy_grants(policy)));
}

static bool take(struct reader *reader, void *out, size_t size)
{
    struct reader taken = reader_take(reader, size);
    if (!reader->failed)
        memcpy(out, taken.data, size);
    return !reader->failed;
}

static struct policy_file *find_file(const struct list *files, uint64_t id)
{
    list_each (node, files) {
        if (CONTAINER_OF(node, struct policy_file, link)->id == id)
            return CONTAINER_OF(node, struct policy_file, link);
    }
    return NULL;
}

int policy_file_receive(struct list *files, const struct buf *payload)
{
    struct reader reader = reader_make(buf_data(payload), buf_size(payload));
    struct file_head head;
    if (!take(&reader, &head, sizeof head) || head.kind > POLICY_FILE_PROFILE ||
        !memchr(reader.data, '\0', reader.size))
        return -EBADMSG;
    const char *name = (const char *)reader.data;
    reader_take(&reader, strlen(name) + 1);
    struct buf text = {0};
    buf_append(&text, reader.data, reader.size);
    struct policy_file *file = policy_file_new((enum policy_file_kind)head.kind, name, &text);
    if (!file)
        return -ENOMEM;
    file->id = head.id;
    list_append(files, &file->link);
    return 0;
}

void policy_file_forget(struct list *files, uint64_t id)
{
    struct policy_file *file = find_file(files, id);
    if (file)
        list_remove(&file->link);
    policy_file_unref(file);
}

int policy_source_read(struct policy_source *source, struct buf *grants, const struct list *files,
                       const struct buf *payload)
{
    struct reader reader = reader_make(buf_data(payload), buf_size(payload));
    struct source_head head;
    if (!take(&reader, &head, sizeof head) || head.mode > POLICY_CLOSED)
        return -EBADMSG;
    source->mode = (enum policy_mode)head.mode;
    for (uint32_t i = 0; i < head.part_count; i++) {
        struct sent_part part;
        struct policy_file *file =
            take(&reader, &part, sizeof part) ? find_file(files, part.file_id) : NULL;
        if (!file)
            return -EBADMSG;
        struct policy_place place = {(uint16_t)part.number, (uint16_t)part.last_included};
        if (policy_source_add(source, policy_file_ref(file), place) < 0)
            return -ENOMEM;
    }
    buf_append(grants, reader.data, reader.size);
    return grants->failed ? -ENOMEM : 0;
}
