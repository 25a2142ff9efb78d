#include "cli/run/credential_commands.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "sys/log.h"

/* Even where it is only a link to somewhere else, or is yet to be made. */
static bool is_writable(const struct layout *layout, const char *path)
{
    char real[PATH_MAX];
    const char *forms[] = {path, realpath(path, real)};
    for (size_t i = 0; i < COUNT_OF(forms) && forms[i]; i++) {
        const struct place *place = places_at(&layout->places, forms[i]);
        if (place->kind == PLACE_WRITE || place->kind == PLACE_TEMP)
            return true;
    }
    return false;
}

/* Such as a project's directory on PATH or PYTHONPATH. */
static void add_variable(struct buf *text, const struct layout *layout, const char *entry)
{
    const char *value = entry + strcspn(entry, "=");
    bool is_needed = strncmp(entry, "HOME=", 5) == 0 || strncmp(entry, "TMPDIR=", 7) == 0;
    bool is_path = strncmp(entry, "PATH=", 5) == 0;
    struct buf kept = BUF_SECRET, part = BUF_SECRET;
    char separator = '=';
    for (const char *at = value; *at; at += 1 + buf_size(&part)) {
        buf_clear(&part);
        buf_append(&part, at + 1, strcspn(at + 1, ":"));
        const char *path = buf_text(&part);
        if (is_needed || (*path == '/' ? !is_writable(layout, path) : !is_path)) {
            buf_printf(&kept, "%c%s", separator, path);
            separator = ':';
        }
    }
    if (buf_size(&kept) > 0)
        buf_printf(text, "%.*s%s%c", (int)(value - entry), entry, buf_text(&kept), '\0');
    text->failed |= kept.failed || part.failed;
    buf_free(&kept);
    buf_free(&part);
}

/* Where execvp() will find the program. */
static const char *find_program(char path[PATH_MAX], const struct buf *variables, const char *name)
{
    paths_each (entry, variables) {
        for (const char *at = entry + 4; strncmp(entry, "PATH=", 5) == 0 && *at && *name != '/';) {
            int size = (int)strcspn(++at, ":");
            if (snprintf(path, PATH_MAX, "%.*s/%s", size, at, name) < PATH_MAX &&
                access(path, X_OK) == 0)
                return path;
            at += size;
        }
    }
    return name;
}

static int check_words(const struct credential *credential, const struct layout *layout,
                       const struct buf *variables)
{
    char program[PATH_MAX];
    for (char *const *word = credential->command; *word; word++) {
        const char *path =
            word == credential->command ? find_program(program, variables, *word) : *word;
        if (*path == '/' && is_writable(layout, path)) {
            log_msg("%s: the credential's command runs outside the sandbox, which could change "
                    "%s; keep that where the sandbox cannot write, such as ~/.config/postern",
                    credential->source, path);
            return -EPERM;
        }
    }
    return 0;
}

int credential_commands_prepare(struct command_environment *environment,
                                const struct layout *layout, const struct policy *policy)
{
    struct buf *text = &environment->text;
    size_t cursor = 0;
    for (const struct credential *each; (each = policy_next_credential(policy, NULL, &cursor));) {
        if (each->command && !text->secret) {
            text->secret = true;
            for (char **entry = environ; *entry; entry++)
                add_variable(text, layout, *entry);
        }
        if (each->command && check_words(each, layout, text))
            return -EPERM;
    }
    paths_each (entry, text)
        buf_append(&environment->pointers, (const void *)&entry, sizeof entry);
    buf_append(&environment->pointers, (const void *)&(char *){NULL}, sizeof(char *));
    return text->failed || environment->pointers.failed ? cannot("prepare the credentials") : 0;
}

void credential_commands_free(struct command_environment *environment)
{
    buf_free(&environment->text);
    buf_free(&environment->pointers);
}
