#include "policy/path.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "policy/spelling.h"
#include "wire/query.h"

enum {
    DECODINGS_MAX = 3
};

/* RFC 3986 gives these no unescaped form, so both spellings can only mean the same. */
static bool needs_escape(int byte)
{
    return byte >= 0x80 || (byte > 0 && strchr(" \"<>^`{|}", byte));
}

static const char *read_literal(char *out, const char *text, size_t size, bool is_pattern)
{
    for (size_t i = 0; i < size; i++) {
        int byte = percent_byte(text + i, size - i);
        if (iscntrl((unsigned char)text[i]))
            return "the path holds a control character";
        if (text[i] == '%' && byte < 0)
            return "the path holds a '%' that starts no escape (its own is %25)";

        if (needs_escape(byte)) {
            *out++ = (char)byte;
            i += 2;
        } else if (byte >= 0) {
            *out++ = '%';
            *out++ = (char)toupper((unsigned char)text[++i]);
            *out++ = (char)toupper((unsigned char)text[++i]);
        } else if (is_pattern && text[i] == '*') {
            bool twice = i + 1 < size && text[i + 1] == '*';
            *out++ = twice ? PATH_DOUBLE_STAR : PATH_STAR;
            i += twice;
        } else {
            *out++ = text[i];
        }
    }
    *out = '\0';
    return NULL;
}

static size_t count_controls(const char *text, size_t size)
{
    size_t count = 0;
    for (size_t i = 0; i < size; i++)
        count += iscntrl((unsigned char)text[i]) != 0;
    return count;
}

static const char *read_decoded(char *out, const char *literal)
{
    size_t size = strlen(literal), wildcards = count_controls(literal, size);
    memcpy(out, literal, size + 1);
    for (size_t rounds = 0, shorter; (shorter = percent_decode(out, size)) < size; size = shorter) {
        if (++rounds > DECODINGS_MAX)
            return "the path is encoded too many times over";
    }
    out[size] = '\0';
    return count_controls(out, size) > wildcards ? "the path holds a control character" : NULL;
}

/* Windows drops a name's final dots and spaces, so "..." and ".. " count too. */
static bool is_dot_segment(const char *segment)
{
    size_t size = strcspn(segment, "/;?#");
    return strspn(segment, ". ") == size && memchr(segment, '.', size);
}

/* A lax decoder takes such a sequence for an ASCII character: C0 AE for a dot. */
static bool is_overlong(const unsigned char *text)
{
    return text[0] == 0xc0 || text[0] == 0xc1 || (text[0] == 0xe0 && (text[1] & 0xfe) == 0x80) ||
           ((text[0] == 0xf0 || text[0] == 0xf8 || text[0] == 0xfc) && text[1] == 0x80);
}

static const char *find_traversal(const char *decoded)
{
    for (const char *c = decoded; *c; c++) {
        if (*c == '\\')
            return "the path holds a backslash";
        if (*c == '/' && is_dot_segment(c + 1))
            return "the path holds a dot segment";
        if (is_overlong((const unsigned char *)c))
            return "the path holds overlong UTF-8";
    }
    return NULL;
}

static void read_liberal(char *out, const char *decoded)
{
    size_t size = 0;
    for (const char *c = decoded; *c && *c != '?' && *c != '#'; c++) {
        if (*c == ';')
            c += strcspn(c, "/?#") - 1;
        else if (*c != '/' || size == 0 || out[size - 1] != '/')
            out[size++] = *c;
    }
    out[size] = '\0';
}

int path_read(struct path *path, const char *text, size_t size, bool is_pattern, const char **fault)
{
    if (size > PATH_MAX_BYTES) {
        *fault = "the path is longer than 8 KiB";
        return -EINVAL;
    }
    /* No reading is longer than the text. */
    char *memory = calloc(PATH_READINGS, size + 1), **readings = path->readings;
    if (!memory)
        return -ENOMEM;
    for (size_t i = 0; i < PATH_READINGS; i++)
        readings[i] = memory + i * (size + 1);

    *fault = read_literal(readings[PATH_LITERAL], text, size, is_pattern);
    if (!*fault)
        *fault = read_decoded(readings[PATH_DECODED], readings[PATH_LITERAL]);
    if (!*fault)
        *fault = find_traversal(readings[PATH_DECODED]);
    if (*fault)
        return -EINVAL;
    read_liberal(readings[PATH_LIBERAL], readings[PATH_DECODED]);
    return 0;
}

void path_free(struct path *path)
{
    free(path->readings[0]);
    *path = (struct path){0};
}

/* A URL or a query may hold a secret, so no message repeats the pattern. */
static const char *spelling_fault(const char *text)
{
    if (strstr(text, "://"))
        return "a path is not a URL: leave the host to `host`, and write the rest, as in /repos/**";
    if (text[0] != '/')
        return "a path starts with a slash, as in /repos/** or /**";
    if (strpbrk(text, "?#"))
        return "a query or fragment is no part of the match: write the path up to the '?' or '#'";
    if (strstr(text, " /") || strstr(text, ",/"))
        return "give each path an entry of its own, as in [/a, /b]";
    if (strpbrk(text, "{}"))
        return "braces mean nothing in a path: write * for any one segment, or %7B for a brace";
    if (strstr(text, "***"))
        return "a wildcard is * within a segment, or ** across segments";
    return strstr(text, "//") ? "the path has a doubled slash: write one" : NULL;
}

int pattern_parse(struct path *pattern, const char *text, struct buf *cause)
{
    if (strlen(text) > PATTERN_MAX_BYTES)
        return refuse(cause, "an entry of `paths` is longer than %d bytes", PATTERN_MAX_BYTES);
    const char *fault = spelling_fault(text);
    if (fault)
        return refuse(cause, "`paths`: %s", fault);
    int result = path_read(pattern, text, strlen(text), true, &fault);
    if (result == -EINVAL)
        refuse(cause, "`paths`: %s, which no request may: write it plainly, as in /repos/**",
               fault);
    return result;
}

void pattern_format(struct buf *out, const struct path *pattern)
{
    for (const char *c = pattern->readings[PATH_LITERAL]; *c; c++) {
        unsigned char byte = (unsigned char)*c;
        if (byte == PATH_STAR || byte == PATH_DOUBLE_STAR)
            buf_append_text(out, byte == PATH_STAR ? "*" : "**");
        else if (byte == ' ' || byte >= 0x80)
            buf_printf(out, "%%%02X", byte);
        else
            buf_append(out, c, 1);
    }
}

/* The states of the pattern as a nondeterministic automaton: where the text so far can lead. */
struct places {
    bool has[PATTERN_MAX_BYTES + 1];
    uint16_t list[PATTERN_MAX_BYTES + 1];
    size_t count;
};

static void places_add(struct places *places, size_t at)
{
    if (!places->has[at]) {
        places->has[at] = true;
        places->list[places->count++] = (uint16_t)at;
    }
}

/* A wildcard may match nothing, and a "**" that is a whole segment takes its slash with it. */
static void skip_wildcards(struct places *places, const char *pattern)
{
    for (size_t i = 0; i < places->count; i++) {
        size_t at = places->list[i];
        if (pattern[at] == PATH_STAR || pattern[at] == PATH_DOUBLE_STAR)
            places_add(places, at + 1);
        else if (pattern[at] == '/' && pattern[at + 1] == PATH_DOUBLE_STAR &&
                 (pattern[at + 2] == '/' || pattern[at + 2] == '\0'))
            places_add(places, at + 2);
    }
}

/* Leaves `from` empty. */
static void step(struct places *to, struct places *from, const char *pattern, char c)
{
    while (from->count > 0) {
        size_t at = from->list[--from->count];
        from->has[at] = false;
        if (pattern[at] == PATH_DOUBLE_STAR ||
            (pattern[at] == PATH_STAR && c != '/' && c != PATH_DOUBLE_STAR))
            places_add(to, at);
        else if (pattern[at] == c)
            places_add(to, at + 1);
    }
    skip_wildcards(to, pattern);
}

static bool reading_matches(const char *pattern, const char *text)
{
    /* Most patterns are told apart by their first segments. */
    while ((unsigned char)pattern[0] > PATH_DOUBLE_STAR && pattern[1] != PATH_DOUBLE_STAR) {
        if (*pattern++ != *text++)
            return false;
    }
    struct places sets[2] = {0};
    size_t now = 0;
    places_add(&sets[now], 0);
    skip_wildcards(&sets[now], pattern);
    for (; *text && sets[now].count > 0; text++, now = !now)
        step(&sets[!now], &sets[now], pattern, *text);
    return sets[now].has[strlen(pattern)];
}

bool pattern_matches(const struct path *pattern, const struct path *path)
{
    for (size_t i = 0; i < PATH_READINGS; i++) {
        bool as_before = i > 0 && strcmp(pattern->readings[i], pattern->readings[i - 1]) == 0 &&
                         strcmp(path->readings[i], path->readings[i - 1]) == 0;
        if (!as_before && !reading_matches(pattern->readings[i], path->readings[i]))
            return false;
    }
    return true;
}

/* Copies `text` in lower case, and returns its length without a final slash. */
static size_t fold_case(char *out, const char *text)
{
    size_t size = 0;
    for (; text[size]; size++)
        out[size] = (char)tolower((unsigned char)text[size]);
    out[size] = '\0';
    return size - (size > 0 && out[size - 1] == '/');
}

bool pattern_resembles(const struct path *pattern, const struct path *path)
{
    char folded[PATTERN_MAX_BYTES + 1] = "", text[PATH_MAX_BYTES + 2] = "";
    for (size_t i = 0; i < PATH_READINGS; i++) {
        fold_case(folded, pattern->readings[i]);
        size_t size = fold_case(text, path->readings[i]);
        text[size] = text[size + 1] = '\0';
        if (reading_matches(folded, text))
            return true;
        text[size] = '/';
        if (reading_matches(folded, text))
            return true;
    }
    return false;
}
