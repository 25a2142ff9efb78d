/* The supervisor's list of sandboxes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "supervisor/state.h"
#include "sys/log.h"

struct supervised *supervised_add(struct supervisor *supervisor, const char *name)
{
    struct supervised *sandbox = calloc(1, sizeof *sandbox);
    if (!sandbox) {
        log_msg("out of memory");
        return NULL;
    }
    sandbox->id = supervisor->next_id++;
    (void)snprintf(sandbox->name, sizeof sandbox->name, "%s", name);
    /* The name goes into JSON, onto terminals and into a file's name. */
    for (unsigned char *byte = (unsigned char *)sandbox->name; *byte; byte++)
        if (*byte < ' ' || *byte > '~' || *byte == '/')
            *byte = '_';
    list_append(&supervisor->sandboxes, &sandbox->link);
    return sandbox;
}

struct supervised *supervised_named(struct supervisor *supervisor, const char *name)
{
    list_each (node, &supervisor->sandboxes) {
        struct supervised *sandbox = CONTAINER_OF(node, struct supervised, link);
        if (strcmp(sandbox->name, name) == 0)
            return sandbox;
    }
    return NULL;
}

const struct loaded_policy *supervised_files(const struct supervisor *supervisor,
                                             const struct supervised *sandbox)
{
    return sandbox->policy.parsed ? &sandbox->policy : &supervisor->policy;
}

const struct loaded_policy *supervised_policy(const struct supervisor *supervisor,
                                              const struct supervised *sandbox)
{
    return sandbox->effective.parsed ? &sandbox->effective : supervised_files(supervisor, sandbox);
}

void supervised_free(struct supervised *sandbox)
{
    list_remove(&sandbox->link);
    listeners_close(&sandbox->listeners);
    policies_free(&sandbox->policy);
    policies_free(&sandbox->effective);
    cgroup_free(&sandbox->cgroup);
    buf_free(&sandbox->uids);
    free(sandbox->problem);
    free(sandbox);
}
