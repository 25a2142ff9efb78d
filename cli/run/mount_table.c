#include "cli/run/mount_table.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/sysmacros.h>

#include "sys/files.h"
#include "sys/path.h"

#define MOUNTINFO_MAX_BYTES (64 * MIB)

const struct mount_entry *mount_table_at(const struct mount_table *table, size_t index)
{
    const struct mount_entry *entries = (const void *)table->entries.memory;
    return index < buf_size(&table->entries) / sizeof *entries ? &entries[index] : NULL;
}

/* The kernel writes white space and a backslash as three octal digits. */
static char *unescape(char *text)
{
    char *out = text;
    for (const char *in = text; *in; in++) {
        bool escaped = in[0] == '\\' && strspn(in + 1, "01234567") >= 3;
        *out++ = (char)(escaped ? (in[1] - '0') * 64 + (in[2] - '0') * 8 + (in[3] - '0') : *in);
        in += escaped ? 3 : 0;
    }
    *out = '\0';
    return text;
}

int mount_table_read(struct mount_table *table)
{
    int error = file_read("/proc/self/mountinfo", MOUNTINFO_MAX_BYTES, &table->text);
    return error ? error : mount_table_parse(table);
}

int mount_table_parse(struct mount_table *table)
{
    buf_append(&table->text, "", 1);
    if (table->text.failed)
        return -ENOMEM;
    char *rest = (char *)table->text.memory;
    for (char *line; (line = strsep(&rest, "\n"));) {
        char *fields[5], *minor;
        for (size_t i = 0; i < COUNT_OF(fields); i++)
            fields[i] = strsep(&line, " ");
        if (!line)
            continue;
        unsigned long major = strtoul(fields[2], &minor, 10);
        struct mount_entry entry = {makedev(major, strtoul(minor + 1, NULL, 10)),
                                    unescape(fields[3]), unescape(fields[4])};
        buf_append(&table->entries, &entry, sizeof entry);
    }
    return table->entries.failed ? -ENOMEM : 0;
}

void mount_table_free(struct mount_table *table)
{
    buf_free(&table->text);
    buf_free(&table->entries);
}

const struct mount_entry *mount_table_find(const struct mount_table *table, const char *path)
{
    const struct mount_entry *best = NULL, *each;
    for (size_t i = 0; (each = mount_table_at(table, i)); i++)
        if (path_within(path, each->point) && (!best || path_within(each->point, best->point)))
            best = each;
    return best;
}

bool mount_table_has_beneath(const struct mount_table *table, const char *path)
{
    const struct mount_entry *each;
    for (size_t i = 0; (each = mount_table_at(table, i)); i++)
        if (path_within(each->point, path) && strcmp(each->point, path) != 0)
            return true;
    return false;
}

/* Writes `path`, which lies within `from`, as it would be within `to`. */
static char *rebase(char out[PATH_MAX], const char *path, const char *from, const char *to)
{
    const char *rest = path + strlen(from);
    rest += *rest == '/';
    return path_join(out, to, *rest ? rest : to);
}

void mount_table_list_aliases(const struct mount_table *table, const char *path, struct buf *paths)
{
    const struct mount_entry *own = mount_table_find(table, path), *each;
    char inner[PATH_MAX], alias[PATH_MAX];
    if (!own || !*rebase(inner, path, own->point, own->root))
        return;
    for (size_t i = 0; (each = mount_table_at(table, i)); i++) {
        if (each == own || each->device != own->device)
            continue;
        if (path_within(inner, each->root))
            rebase(alias, inner, each->root, each->point);
        else if (path_within(each->root, inner))
            path_join(alias, "", each->point);
        else
            continue;
        if (*alias && mount_table_find(table, alias) == each)
            paths_add(paths, alias);
    }
}
