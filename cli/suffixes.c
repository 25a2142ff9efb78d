#include "cli/suffixes.h"

#include <errno.h>
#include <libpsl.h>
#include <stdio.h>
#include <string.h>

#include "sys/files.h"

int suffixes_read(struct buf *list)
{
    struct buf text = {0};
    int result = file_read(psl_builtin_filename(), 8 * MIB, &text);
    buf_append_text(list, "\n");
    for (const char *line = buf_text(&text); result == 0 && *line;) {
        /* The others are comments and exceptions. */
        if (!strchr("/!\n", line[0]))
            buf_printf(list, "%.*s\n", (int)strcspn(line, " \t\r\n"), line);
        line += strcspn(line, "\n");
        line += *line == '\n';
    }
    buf_free(&text);
    return list->failed ? -ENOMEM : result;
}

bool suffixes_find(char found[NAME_SIZE], const struct buf *list, const char *domain)
{
    /* Nobody can register a name under a top-level domain that is not listed, such as internal. */
    if (psl_is_public_suffix2(psl_builtin(), domain, PSL_TYPE_ANY | PSL_TYPE_NO_STAR_RULE)) {
        snprintf(found, NAME_SIZE, "%s", domain);
        return true;
    }
    char ending[NAME_SIZE + 2];
    size_t size = (size_t)snprintf(ending, sizeof ending, ".%s\n", domain);
    const char *text = (const char *)buf_data(list);
    const char *match = memmem(text, buf_size(list), ending, size);
    if (!match)
        return false;
    const char *line = (const char *)memrchr(text, '\n', (size_t)(match - text)) + 1;
    snprintf(found, NAME_SIZE, "%.*s", (int)(match + size - 1 - line), line);
    return true;
}
