#include "cli/log/lines.h"

#include <errno.h>
#include <string.h>

static bool starts_with(const struct line *line, const char *prefix)
{
    return line->size >= strlen(prefix) && memcmp(line->text, prefix, strlen(prefix)) == 0;
}

bool line_is_chatter(const struct line *line)
{
    return line->size == 0 || starts_with(line, "postern: ");
}

static const char *encoding_fault(const struct line *first)
{
    if (starts_with(first, "\xff\xfe") || starts_with(first, "\xfe\xff"))
        return "it was saved as UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`";
    if (starts_with(first, "\x1f\x8b"))
        return "it is compressed; pipe it through `zcat -f`, and give - as the file";
    return NULL;
}

static int deliver(struct lines *lines, bool ended)
{
    static const char mark[] = "\xef\xbb\xbf";
    lines->place.line++;
    struct line line = {lines->place, (const char *)buf_data(&lines->partial),
                        buf_size(&lines->partial), ended, NULL};
    if (line.place.line == 1 && (lines->fault = encoding_fault(&line)))
        return -EBADMSG;
    /* On any line, since files that each have one may have been joined. */
    if (starts_with(&line, mark)) {
        line.text += strlen(mark);
        line.size -= strlen(mark);
    }
    if (line.size > 0 && line.text[line.size - 1] == '\r')
        line.size--;

    json_t *value = json_loadb(line.text, line.size, 0, NULL);
    line.record = json_is_object(value) ? value : NULL;
    int error = lines->on_line(lines->context, &line);
    json_decref(value);
    buf_clear(&lines->partial);
    return error;
}

int lines_feed(struct lines *lines, const void *data, size_t size)
{
    const char *bytes = data;
    for (size_t at = 0; at < size; at++) {
        const char *newline = memchr(bytes + at, '\n', size - at);
        size_t part = newline ? (size_t)(newline - bytes) - at : size - at;
        if (buf_size(&lines->partial) + part > LINE_MAX_BYTES) {
            lines->fault = "a line is longer than 4 MiB, which no record is";
            return -EBADMSG;
        }
        buf_append(&lines->partial, bytes + at, part);
        if (lines->partial.failed)
            return -ENOMEM;
        at += part;
        int error = newline ? deliver(lines, true) : 0;
        if (error)
            return error;
    }
    return 0;
}

int lines_finish(struct lines *lines)
{
    int error = buf_size(&lines->partial) > 0 ? deliver(lines, false) : 0;
    lines->place.line = 0;
    return error;
}

void lines_free(struct lines *lines)
{
    buf_free(&lines->partial);
}
