#include "worker/owner/owner.h"

#include <stdlib.h>
#include <string.h>

struct owner {
    unsigned references;
    uint32_t uid, pid;
    char exe[];
};

struct owner *owner_new(uint32_t uid, uint32_t pid, const char *exe)
{
    size_t size = strlen(exe) + 1;
    struct owner *sender = malloc(sizeof *sender + size);
    if (!sender)
        return NULL;
    *sender = (struct owner){.references = 1, .uid = uid, .pid = pid};
    memcpy(sender->exe, exe, size);
    return sender;
}

struct owner *owner_ref(struct owner *sender)
{
    if (sender)
        sender->references++;
    return sender;
}

void owner_unref(struct owner *sender)
{
    if (sender && --sender->references == 0)
        free(sender);
}

void owner_describe(const struct owner *sender, struct audit_record *record)
{
    if (!sender)
        return;
    record->has_uid = true;
    record->uid = sender->uid;
    record->pid = sender->pid;
    record->exe = sender->exe;
}
