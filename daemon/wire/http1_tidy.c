#include "wire/http1_tidy.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t"
#define DIGITS "0123456789"
#define VERSION_PREFIX "HTTP/1."

/* A piece of a line that someone else owns. */
struct slice {
    const char *text;
    size_t size;
};

/* What the Content-Length and Transfer-Encoding fields of a response say, taken together. */
struct framing {
    struct slice length; /* its text is NULL if there is none */
    bool lengths_differ;
    bool chunked;
    bool encoded; /* with a coding that postern cannot undo, and never asks for */
    bool spaced;  /* one has a space before its colon, so other readers may not see it */
};

/* Control characters count, since they are passed on as spaces. */
static bool is_padding(char c)
{
    return c == ' ' || iscntrl((unsigned char)c);
}

static struct slice trim(const char *text, size_t size)
{
    while (size > 0 && is_padding(text[0]))
        text++, size--;
    while (size > 0 && is_padding(text[size - 1]))
        size--;
    return (struct slice){text, size};
}

static bool slice_is(struct slice slice, const char *word)
{
    return slice.size == strlen(word) && strncasecmp(slice.text, word, slice.size) == 0;
}

/* Steps to the next of the NUL-terminated `lines`; `*line` starts as NULL. */
static bool next_line(const struct buf *lines, const char **line)
{
    const char *start = (const char *)buf_data(lines);
    *line = *line ? *line + strlen(*line) + 1 : start;
    return *line < start + buf_size(lines);
}

/* Returns the text up to the next space, and moves `*rest` past it and the spaces that follow. */
static struct slice take_word(const char **rest)
{
    struct slice word = {*rest, strcspn(*rest, " ")};
    *rest += word.size + strspn(*rest + word.size, " ");
    return word;
}

/* NULL unless `word` is HTTP/1.x. A later minor version is read as 1.1 (RFC 9110, 2.5). */
static const char *read_version(struct slice word)
{
    size_t minor = strlen(VERSION_PREFIX);
    if (word.size != minor + 1 || strncmp(word.text, VERSION_PREFIX, minor) != 0 ||
        !isdigit((unsigned char)word.text[minor]))
        return NULL;
    return word.text[minor] == '0' ? "HTTP/1.0" : "HTTP/1.1";
}

/* Ends a line with `text`, in which control characters become spaces (RFC 9110, 5.5). */
static void end_line_with(struct buf *out, struct slice text)
{
    uint8_t *room = buf_reserve(out, text.size + 1);
    if (!room)
        return;
    for (size_t i = 0; i < text.size; i++) {
        uint8_t c = (uint8_t)text.text[i];
        room[i] = iscntrl(c) && c != '\t' ? ' ' : c;
    }
    buf_commit(out, text.size);
    buf_append_text(out, "\r\n");
}

const char *http1_tidy_request_line(struct buf *out, const char *line, struct http_head *head)
{
    struct slice method = take_word(&line);
    struct slice target = take_word(&line);
    const char *version = read_version((struct slice){line, strlen(line)});
    if (!version)
        return "the request line is not a method, a target and HTTP/1.x";
    if (method.size >= sizeof head->method)
        return "the method is too long";
    memcpy(head->method, method.text, method.size);
    buf_append(&head->target, target.text, target.size);
    /* No method changes how a request is framed (RFC 9112, 6). */
    buf_append_text(out, "POST / ");
    buf_append_text(out, version);
    buf_append_text(out, "\r\n");
    return NULL;
}

const char *http1_tidy_status_line(struct buf *out, const char *line)
{
    const char *version = read_version(take_word(&line));
    if (!version || strspn(line, DIGITS) != 3)
        return "the response does not start with HTTP/1.x and a status";
    buf_append_text(out, version);
    buf_append_text(out, " ");
    buf_append(out, line, 3);
    buf_append_text(out, " ");
    end_line_with(out, trim(line + 3, strlen(line + 3)));
    return NULL;
}

const char *http1_tidy_chunk_size(struct buf *out, const char *line)
{
    size_t size = strspn(line, DIGITS "abcdefABCDEF");
    const char *extensions = line + size + strspn(line + size, BLANKS);
    if (size == 0 || (extensions[0] && extensions[0] != ';') || http_has_control(extensions))
        return "a chunk's size is not valid";
    end_line_with(out, (struct slice){line, size});
    return NULL;
}

const char *http1_tidy_request_fields(struct buf *out, const struct buf *lines)
{
    for (const char *line = NULL; next_line(lines, &line);) {
        if (isblank((unsigned char)line[0]) || http_has_control(line))
            return "a header holds a character that is not allowed";
        end_line_with(out, trim(line, strlen(line)));
    }
    buf_append_text(out, "\r\n");
    return NULL;
}

static void note_length(struct framing *framing, struct slice length)
{
    const struct slice *last = &framing->length;
    if (last->text &&
        (last->size != length.size || memcmp(last->text, length.text, length.size) != 0))
        framing->lengths_differ = true;
    framing->length = length;
}

static void note_coding(struct framing *framing, struct slice coding)
{
    if (slice_is(coding, "chunked"))
        framing->chunked = true;
    else if (coding.size > 0 && !slice_is(coding, "identity"))
        framing->encoded = true;
}

static void note_list(struct framing *framing, const char *list,
                      void (*note)(struct framing *framing, struct slice item))
{
    do {
        size_t size = strcspn(list, ",");
        note(framing, trim(list, size));
        list += size;
    } while (*list++ == ',');
}

/* Copies all but the fields about framing, and lines that are no field, which browsers skip. */
static struct framing copy_response_fields(struct buf *out, const struct buf *lines)
{
    struct framing framing = {0};
    for (const char *line = NULL; next_line(lines, &line);) {
        struct slice name = {line, http_token_size(line)};
        const char *colon = line + name.size + strspn(line + name.size, BLANKS);
        if (name.size == 0 || *colon != ':')
            continue;
        bool is_length = slice_is(name, "content-length");
        if (is_length || slice_is(name, "transfer-encoding")) {
            note_list(&framing, colon + 1, is_length ? note_length : note_coding);
            framing.spaced |= colon != line + name.size;
            continue;
        }
        /* A proxy must remove space before the colon (RFC 9112, 5.1). */
        buf_append(out, name.text, name.size);
        end_line_with(out, trim(colon, strlen(colon)));
    }
    return framing;
}

const char *http1_tidy_response_trailers(struct buf *out, const struct buf *lines)
{
    copy_response_fields(out, lines);
    buf_append_text(out, "\r\n");
    return NULL;
}

/* Chunks override a length, and a length may be repeated (RFC 9112, 6.3). */
const char *http1_tidy_response_fields(struct buf *out, const struct buf *lines, bool *doubtful)
{
    struct framing framing = copy_response_fields(out, lines);
    if (framing.encoded)
        return "the transfer coding is not plain chunked";
    if (framing.lengths_differ && !framing.chunked)
        return "the response has two different lengths";
    if (framing.chunked) {
        buf_append_text(out, "Transfer-Encoding: chunked\r\n");
    } else if (framing.length.text) {
        buf_append_text(out, "Content-Length: ");
        end_line_with(out, framing.length);
    }
    buf_append_text(out, "\r\n");
    *doubtful = framing.spaced || (framing.chunked && framing.length.text);
    return NULL;
}
