#include "worker/owner/owner.h"

#include <stdlib.h>
#include <string.h>

struct owner {
    unsigned references;
    uint32_t uid, pid;
    struct clues *clues;
    char exe[];
};

struct owner *owner_new(uint32_t uid, uint32_t pid, const char *exe)
{
    size_t size = strlen(exe) + 1;
    struct owner *owner = malloc(sizeof *owner + size);
    if (!owner)
        return NULL;
    *owner = (struct owner){.references = 1, .uid = uid, .pid = pid};
    memcpy(owner->exe, exe, size);
    return owner;
}

struct owner *owner_ref(struct owner *owner)
{
    if (owner)
        owner->references++;
    return owner;
}

void owner_unref(struct owner *owner)
{
    if (!owner || --owner->references > 0)
        return;
    free(owner->clues);
    free(owner);
}

void owner_set_clues(struct owner *owner, const struct clues *clues)
{
    if (owner && clues->count && (owner->clues = malloc(sizeof *clues)))
        *owner->clues = *clues;
}

void owner_describe(const struct owner *owner, struct audit_record *record)
{
    if (!owner)
        return;
    record->has_uid = true;
    record->uid = owner->uid;
    record->pid = owner->pid;
    record->exe = owner->exe;
    record->clues = owner->clues;
}
