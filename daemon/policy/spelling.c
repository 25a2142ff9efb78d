#include "policy/spelling.h"

#include <ctype.h>
#include <errno.h>
#include <idn2.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static const char *const spaces[] = {
    " ", "\t", "\r", "\n", "\u00a0", "\u2009", "\u200b", "\u202f", "\u3000", "\ufeff",
};

/* The size of the space with which the first `size` bytes of `text` start, or end; or zero. */
static size_t space_size(const char *text, size_t size, bool at_end)
{
    for (size_t i = 0; i < COUNT_OF(spaces); i++) {
        size_t length = strlen(spaces[i]);
        if (length <= size && memcmp(at_end ? text + size - length : text, spaces[i], length) == 0)
            return length;
    }
    return 0;
}

char *spelling_trim(char *text)
{
    size_t size = strlen(text);
    for (size_t cut; (cut = space_size(text, size, false)) > 0; size -= cut)
        text += cut;
    for (size_t cut; (cut = space_size(text, size, true)) > 0;)
        size -= cut;
    text[size] = '\0';
    return text;
}

bool spelling_flag(bool *flag, const char *text)
{
    *flag = strcasecmp(text, "true") == 0 || strcasecmp(text, "yes") == 0;
    return *flag || strcasecmp(text, "false") == 0 || strcasecmp(text, "no") == 0;
}

bool spelling_is_address(const char *text)
{
    if (text[0] == '[' || strchr(text, ':') != strrchr(text, ':'))
        return true;
    return text[0] != '\0' && text[strspn(text, "0123456789./")] == '\0';
}

static bool is_ascii(const char *text)
{
    while (*text && (unsigned char)*text < 0x80)
        text++;
    return *text == '\0';
}

static const char *name_fault(const char *text)
{
    const char *space = strrchr(text, ' ');
    if (space && text_matches_any(space + 1, (const char *[]){"methods", "paths", "ports", NULL}))
        return "a rule with keys starts with `- host: NAME`";
    if (strpbrk(text, " \t\n,;"))
        return "give each host a rule of its own";
    if (strchr(text, '*'))
        return "a wildcard cannot stand here";
    if (text[0] == '.')
        return "for subdomains, start it with \"*.\"";
    if (strpbrk(text, ":/"))
        return "a port goes in `ports`, and a scheme in `protocol`";
    return "it takes labels of 1 to 63 letters, digits, '-' and '_', and 253 bytes at most";
}

int spelling_name(char name[NAME_SIZE], const char *text, struct buf *cause)
{
    char *encoded = NULL;
    if (!is_ascii(text)) {
        int status = idn2_to_ascii_8z(text, &encoded, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL);
        if (status != IDN2_OK)
            return refuse(cause, "\"%.80s\" is not a host name: %s", text, idn2_strerror(status));
    }
    const char *ascii = encoded ? encoded : text;
    int result = name_canonical(name, ascii, strlen(ascii));
    idn2_free(encoded);
    if (result < 0)
        return refuse(cause, "\"%.80s\" is not a host name: %s", text, name_fault(text));
    return 0;
}

/* `text` follows any leading "*.", and has a `*`. */
static const char *inner_fault(const char *text)
{
    char name[NAME_SIZE];
    if (text[strspn(text, "0123456789.*")] == '\0' && strpbrk(text, "0123456789"))
        return "write addresses as a range, like 10.0.5.0/24";
    if (strchr(text, '*') != strrchr(text, '*'))
        return "a wildcard has one '*', besides a leading \"*.\"";
    if (!is_ascii(text))
        return "write an international name in its xn-- form where it has a '*'";
    if (wildcard_fill(name, text, "x") < 0)
        return "it takes labels of 1 to 63 letters, digits, '-' and '_', and 253 bytes at most";
    return strchr(name, '.') ? NULL : "a wildcard needs one label with no '*'";
}

int spelling_pattern(char pattern[PATTERN_SIZE], const char *text, struct buf *cause)
{
    size_t lead = strncmp(text, "*.", 2) == 0 ? 2 : 0;
    memcpy(pattern, text, lead);
    if (!strchr(text + lead, '*'))
        return spelling_name(pattern + lead, text + lead, cause);
    const char *fault = strcmp(text, "*") == 0 ? NULL : inner_fault(text + lead);
    if (fault)
        return refuse(cause, "\"%.80s\" is not a host name: %s", text, fault);
    size_t size = strlen(text);
    size -= text[size - 1] == '.';
    for (size_t i = 0; i < size; i++)
        pattern[i] = (char)tolower((unsigned char)text[i]);
    pattern[size] = '\0';
    return 0;
}

/* "[ADDR]/BITS" and "[ADDR/BITS]" both become "ADDR/BITS". */
static int remove_brackets(char plain[CIDR_TEXT_SIZE], const char *text)
{
    const char *close = text[0] == '[' ? strchr(text, ']') : NULL;
    if (close && close[1] != '\0' && close[1] != '/')
        return -EINVAL;
    size_t size = 0;
    for (const char *c = close ? text + 1 : text; *c; c++) {
        if (size == CIDR_TEXT_SIZE - 1)
            return -EINVAL;
        if (c != close)
            plain[size++] = *c;
    }
    plain[size] = '\0';
    return 0;
}

static int split_cidr(struct addr *address, unsigned long *bits, const char *text)
{
    char plain[CIDR_TEXT_SIZE];
    if (remove_brackets(plain, text) < 0)
        return -EINVAL;
    char *length = plain;
    if (addr_parse(address, strsep(&length, "/")) < 0)
        return -EINVAL;
    if (length && (length[0] == '\0' || length[strspn(length, "0123456789")] != '\0'))
        return -EINVAL;
    *bits = length ? strtoul(length, NULL, 10) : addr_size(address) * 8;
    return *bits <= addr_size(address) * 8 ? 0 : -EINVAL;
}

int spelling_cidr(struct cidr *cidr, const char *text, struct buf *cause)
{
    static const struct cidr mapped = {{AF_INET6, {[10] = 0xff, 0xff}}, 96};
    struct addr address;
    unsigned long bits;
    if (split_cidr(&address, &bits, text) < 0)
        return refuse(cause, "\"%.80s\" is not an address or a range like 10.0.5.0/24", text);
    if (cidr_contains(&mapped, &address))
        return refuse(cause, "\"%s\" is an IPv4-mapped address: write it as IPv4", text);

    *cidr = cidr_make(&address, (unsigned)bits);
    if (addr_equal(&cidr->addr, &address))
        return 0;
    char range[CIDR_TEXT_SIZE], single[ADDR_TEXT_SIZE];
    return refuse(cause, "%s has host bits set: write %s for the range, or %s for one address",
                  text, cidr_format(cidr, range), addr_format(&address, single));
}

void spelling_join_path(struct buf *out, const char *parent, const char *name)
{
    const char *slash = strrchr(parent, '/');
    if (name[0] != '/' && slash)
        buf_append(out, parent, (size_t)(slash + 1 - parent));
    if (strncmp(name, "./", 2) == 0)
        name += 1 + strspn(name + 1, "/");
    buf_append_text(out, name);
}

int refuse(struct buf *cause, const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    buf_append_text(cause, message);
    return -EINVAL;
}

void *grow(void *items, size_t count, size_t item_size)
{
    if (count & (count - 1))
        return items;
    return reallocarray(items, count ? count * 2 : 1, item_size);
}

int take_text(char **copy, struct buf *text)
{
    *copy = text->failed ? NULL : strndup((const char *)buf_data(text), buf_size(text));
    buf_free(text);
    return *copy ? 0 : -ENOMEM;
}

int take_digest(char **digest, struct buf *text)
{
    *digest = text->failed ? NULL : malloc(SHA256_HEX_SIZE);
    int result = *digest ? text_sha256(*digest, buf_data(text), buf_size(text)) : -ENOMEM;
    buf_free(text);
    return result;
}

bool same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}
