#include "policy/document.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "policy/spelling.h"

#define NO_BREAK_HINT "a no-break space: use plain spaces"
#define CURLY_HINT "curly quotes: use straight ones"

/* Characters that break a line while it looks right. */
static const struct {
    const char *bytes, *hint;
} lookalikes[] = {
    {"\u00a0", NO_BREAK_HINT},
    {"\u202f", NO_BREAK_HINT},
    {"\u201c", CURLY_HINT},
    {"\u201d", CURLY_HINT},
    {"\u2018", CURLY_HINT},
    {"\u2019", CURLY_HINT},
    {"\u2013", "a typographic dash: use '-'"},
    {"\u2014", "a typographic dash: use '-'"},
    {"\t", "a tab: use spaces"},
    {"```", "a Markdown fence: remove it"},
};

static void append_hint(struct document *document, size_t line)
{
    const uint8_t *start = buf_data(document->text), *end = start + buf_size(document->text);
    const uint8_t *newline;
    for (; (newline = memchr(start, '\n', (size_t)(end - start))) && line > 1; line--)
        start = newline + 1;
    size_t size = (size_t)((newline ? newline : end) - start);
    for (size_t i = 0; line == 1 && i < COUNT_OF(lookalikes); i++) {
        if (memmem(start, size, lookalikes[i].bytes, strlen(lookalikes[i].bytes))) {
            buf_printf(document->error, " (the line has %s)", lookalikes[i].hint);
            return;
        }
    }
}

int document_fail(struct document *document, size_t line, const char *format, ...)
{
    char cause[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (document->kind->is_argument)
        buf_printf(document->error, "%.300s: %s", document->name, cause);
    else
        buf_printf(document->error, "%s:%zu: %s", document->name, line, cause);
    append_hint(document, line);
    return -EINVAL;
}

size_t document_line(const struct document *document)
{
    return document->event.start_mark.line + 1;
}

int document_report(struct document *document, size_t line, int result, struct buf *cause)
{
    if (result == -EINVAL)
        document_fail(document, line, "%s", buf_text(cause));
    buf_free(cause);
    return result;
}

int document_source(const struct document *document, char **source)
{
    struct buf text = {0};
    text_escape(&text, document->name, strlen(document->name));
    buf_append_text(&text, ":");
    buf_append_number(&text, document_line(document));
    return take_text(source, &text);
}

static int fail_alias(struct document *document, size_t line)
{
    return document_fail(document, line,
                         "'*' starts a YAML alias, which a %s cannot use: put a wildcard in "
                         "quotes, as in \"*.example.com\"",
                         document->kind->noun);
}

static int fail_encoding(struct document *document)
{
    size_t line = 1;
    for (size_t i = 0; i < document->parser.problem_offset && i < buf_size(document->text); i++)
        line += buf_data(document->text)[i] == '\n';
    return document_fail(document, line, "%s: save the file as UTF-8 text",
                         document->parser.problem);
}

static int fail_syntax(struct document *document)
{
    const yaml_parser_t *parser = &document->parser;
    if (parser->error == YAML_MEMORY_ERROR)
        return -ENOMEM;
    if (parser->error == YAML_READER_ERROR)
        return fail_encoding(document);

    size_t line = parser->problem_mark.line + 1, start = parser->context_mark.line + 1;
    const char *context = parser->context ? parser->context : "";
    if (strstr(context, "an alias"))
        return fail_alias(document, line);
    /* An unfinished key or quotation is noticed only on a later line. */
    if (strstr(context, "simple key") || strstr(context, "quoted scalar"))
        line = start;
    if (context[0] && start != line)
        return document_fail(document, line, "invalid YAML: %s %s from line %zu", parser->problem,
                             context, start);
    return document_fail(document, line, "invalid YAML: %s%s%s", parser->problem,
                         context[0] ? " " : "", context);
}

static bool has_tag(const yaml_event_t *event)
{
    return (event->type == YAML_SCALAR_EVENT && event->data.scalar.tag) ||
           (event->type == YAML_SEQUENCE_START_EVENT && event->data.sequence_start.tag) ||
           (event->type == YAML_MAPPING_START_EVENT && event->data.mapping_start.tag);
}

int document_next(struct document *document)
{
    yaml_event_t *event = &document->event;
    size_t last_line = event->start_mark.line;
    yaml_event_delete(event);
    if (!yaml_parser_parse(&document->parser, event))
        return fail_syntax(document);
    document->starts_line = event->start_mark.line > last_line;

    size_t line = document_line(document);
    if (event->type == YAML_ALIAS_EVENT)
        return fail_alias(document, line);
    if (has_tag(event))
        return document_fail(document, line, "'!' starts a YAML tag, which a %s cannot use",
                             document->kind->noun);
    if (event->type == YAML_SCALAR_EVENT &&
        memchr(event->data.scalar.value, '\0', event->data.scalar.length))
        return document_fail(document, line, "the value holds a NUL character");
    return 0;
}

static bool is_null(const yaml_event_t *event)
{
    if (event->type != YAML_SCALAR_EVENT || event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
        return false;
    const char *text = (const char *)event->data.scalar.value;
    return text[0] == '\0' || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0;
}

char *document_exact(struct document *document)
{
    if (document->event.type != YAML_SCALAR_EVENT || is_null(&document->event))
        return NULL;
    return (char *)document->event.data.scalar.value;
}

char *document_scalar(struct document *document)
{
    char *text = document_exact(document);
    return text ? spelling_trim(text) : NULL;
}

int document_enter(struct document *document, const char *name, unsigned *seen, size_t position)
{
    if (*seen & 1U << position)
        return document_fail(document, document_line(document), "`%s` is repeated", name);
    *seen |= 1U << position;
    return document_next(document);
}

static int each_until(struct document *document, yaml_event_type_t end, document_visitor *visit,
                      void *context)
{
    for (;;) {
        int result = document_next(document);
        if (result < 0 || document->event.type == end)
            return result;
        result = visit(document, context);
        if (result < 0)
            return result;
    }
}

int document_each_key(struct document *document, document_visitor *on_key, void *context)
{
    return each_until(document, YAML_MAPPING_END_EVENT, on_key, context);
}

/* To YAML, a list's only dash is part of the value if no space follows it. */
static void drop_dash(yaml_event_t *event)
{
    if (event->type != YAML_SCALAR_EVENT || event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
        return;
    char *text = (char *)event->data.scalar.value, *past_number;
    (void)strtod(text, &past_number);
    if (*text == '-' && *past_number)
        memmove(text, text + 1, event->data.scalar.length--);
}

int document_each_item(struct document *document, document_visitor *on_item, void *context)
{
    if (document->event.type == YAML_SEQUENCE_START_EVENT)
        return each_until(document, YAML_SEQUENCE_END_EVENT, on_item, context);
    if (document->starts_line)
        drop_dash(&document->event);
    return is_null(&document->event) ? 0 : on_item(document, context);
}

/* Steps over the start of the stream or the end of a document, to what comes after it. */
static int next_document(struct document *document)
{
    int result = document_next(document);
    return result < 0 ? result : document_next(document);
}

static int read_stream(struct document *document, document_visitor *on_key, void *context)
{
    int result = next_document(document);
    if (result < 0)
        return result;
    if (document->event.type == YAML_STREAM_END_EVENT)
        return document_fail(document, 1, "the file is empty: %s", document->kind->if_empty);
    result = document_next(document);
    if (result < 0)
        return result;
    if (document->event.type != YAML_MAPPING_START_EVENT)
        return document_fail(document, document_line(document),
                             "a %s starts with keys, such as `version: 1` and `%s:`",
                             document->kind->noun, document->kind->typical_key);
    result = document_each_key(document, on_key, context);
    if (result == 0)
        result = next_document(document);
    if (result == 0 && document->event.type != YAML_STREAM_END_EVENT)
        return document_fail(document, document_line(document),
                             "a second YAML document starts here: a %s is one document",
                             document->kind->noun);
    return result;
}

int document_read(const struct document_kind *kind, const char *name, const struct buf *text,
                  struct buf *error, document_visitor *on_key, void *context)
{
    struct document document = {.kind = kind, .name = name, .text = text, .error = error};
    if (!yaml_parser_initialize(&document.parser))
        return -ENOMEM;
    yaml_parser_set_input_string(&document.parser, buf_data(text), buf_size(text));
    int result = read_stream(&document, on_key, context);
    yaml_event_delete(&document.event);
    yaml_parser_delete(&document.parser);
    return result;
}
