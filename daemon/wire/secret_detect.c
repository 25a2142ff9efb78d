#include "wire/secret_detect.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

/* Suffixes of names, in lower case and without punctuation. */
// clang-format off
static const char *const secret_suffixes[] = {
    "accesskey", "accesskeyid", "apikey", "appkey", "applicationkey", "assertion", "auth",
    "authentication", "authkey", "authorization", "bearer", "consumerkey", "cookie", "credential",
    "credentials", "jwt", "licensekey", "passwd", "password", "privatekey", "secret", "secretkey",
    "signature", "subscriptionkey", "token", "userkey", NULL,
};
// clang-format on

/* Most headers that end in "key" authenticate. Most such parameters name a record. */
static const char *const header_suffixes[] = {
    "apisessionid", "artapi", "authemail", "authuser", "cookie2",
    "dpop",         "key",    "session",   "wsse",     NULL,
};
// clang-format on

/* Google's APIs take any header in $httpHeaders. */
static const char *const parameter_suffixes[] = {"httpheaders", "jsessionid", "phpsessid", NULL};

static const char *const harmless_suffixes[] = {
    /* Pagination. */
    "continuationtoken",
    "cursortoken",
    "deltatoken",
    "forwardtoken",
    "nexttoken",
    "pagetoken",
    "paginationtoken",
    "pagingtoken",
    "resumetoken",
    "skiptoken",
    "starttoken",
    "synctoken",
    /* Idempotency, locking and CSRF. */
    "atlassiantoken",
    "clienttoken",
    "csrftoken",
    "idempotencykey",
    "idempotencytoken",
    "locktoken",
    "requesttoken",
    "xsrftoken",
    /* How data is stored or routed. */
    "cachekey",
    "customerkey",
    "encryptionkey",
    "mssessiontoken",
    "npmsession",
    "partitionkey",
    "routingkey",
    "secwebsocketkey",
    NULL,
};
// clang-format on
// clang-format on

/* The last letters and digits of a name. There is room for the longest suffix above. */
struct tail {
    char text[24];
    size_t size;
};

static void tail_add(struct tail *tail, char c)
{
    if (!isalnum((unsigned char)c))
        return;
    if (tail->size == sizeof tail->text)
        memmove(tail->text, tail->text + 1, --tail->size);
    tail->text[tail->size++] = (char)tolower((unsigned char)c);
}

static struct tail tail_of(const char *name)
{
    struct tail tail = {0};
    while (*name)
        tail_add(&tail, *name++);
    return tail;
}

static bool ends_in(const struct tail *tail, const char *const *suffixes)
{
    for (; *suffixes; suffixes++) {
        size_t size = strlen(*suffixes);
        if (size <= tail->size && memcmp(tail->text + tail->size - size, *suffixes, size) == 0)
            return true;
    }
    return false;
}

static bool is_secret(const struct tail *tail, const char *const *more)
{
    return (ends_in(tail, secret_suffixes) || ends_in(tail, more)) &&
           !ends_in(tail, harmless_suffixes);
}

bool secret_in_header(const char *name)
{
    struct tail tail = tail_of(name);
    return is_secret(&tail, header_suffixes);
}

static bool is_auth_parameter(const char *name)
{
    struct tail tail = tail_of(name);
    if (tail.size == 3 && (memcmp(tail.text, "key", 3) == 0 || memcmp(tail.text, "sig", 3) == 0))
        return true;
    return is_secret(&tail, parameter_suffixes);
}

/* A gateway may decode once and its application again. PHP ends a name at a bracket or a NUL. */
static void read_name(struct buf *name, const char *text, size_t size)
{
    buf_clear(name);
    for (size_t at = 0; at < size && !name->failed; at++) {
        buf_append(name, text + at, 1);
        while (buf_size(name) >= 3) {
            uint8_t *end = name->memory + name->end;
            if (end[-3] != '%' || !isxdigit(end[-2]) || !isxdigit(end[-1]))
                break;
            end[-3] = (uint8_t)strtoul((char[]){(char)end[-2], (char)end[-1], '\0'}, NULL, 16);
            name->end -= 2;
        }
    }
    name->end = name->start + strcspn(buf_text(name), "[=");
}

bool secret_in_target(const struct buf *target, bool (*kept)(const char *name, const void *context),
                      const void *context, struct buf *name)
{
    const char *text = (const char *)buf_data(target);
    size_t size = buf_size(target), start = 0;
    while (start < size && text[start] != '?' && text[start] != ';')
        start++;
    for (size_t at = ++start; at <= size; at++) {
        if (at < size && !strchr("?&;", text[at]))
            continue;
        const char *equals = memchr(text + start, '=', at - start);
        if (equals && equals + 1 < text + at) {
            read_name(name, text + start, (size_t)(equals - text) - start);
            const char *read = buf_text(name);
            if (name->failed || (is_auth_parameter(read) && !kept(read, context)))
                return true;
        }
        start = at + 1;
    }
    return false;
}

/* A key follows its name in one entry, as in "api-key.VALUE", or in the next: "token, VALUE". */
bool secret_filter_subprotocols(struct buf *out, const char *list)
{
    bool all = true;
    for (bool is_value = false; *(list += strspn(list, ", \t"));) {
        size_t size = strcspn(list, ",");
        struct tail tail = {0};
        bool holds_key = false;
        for (size_t at = 0; at < size; at++) {
            holds_key |= !isalnum((unsigned char)list[at]) && is_secret(&tail, header_suffixes);
            tail_add(&tail, list[at]);
        }
        bool is_name = is_secret(&tail, header_suffixes);
        if (holds_key || is_name || is_value) {
            all = false;
        } else {
            buf_append(out, ", ", buf_size(out) > 0 ? 2 : 0);
            buf_append(out, list, size);
        }
        is_value = is_name;
        list += size;
    }
    return all;
}

/* Matched against "_NAME_": the variable's name in capitals, with '_' for all punctuation. */
// clang-format off
static const char *const secret_variables[] = {
    "*TOKEN_*",        "*SECRET_*",       "*SECRETS_*",     "*PASSWORD_*",       "*PASSWD_*",
    "*PASSPHRASE_*",   "*_PASS_*",        "_?*_PWD_*",      "*_PAT_*",           "*APIKEY_*",
    "*_CREDENTIAL_*",  "*_CREDENTIALS_*", "*_KEY_",         "*_API_KEY_*",       "*_ACCESS_KEY_*",
    "*_PRIVATE_KEY_*", "*_AUTH_",         "*_AUTH_CONFIG_", "*_AUTHORIZATION_*", "*_COOKIE_",
    "*_JWT_*",         NULL,
};
// clang-format on

/* GPG_KEY, in the Python images, is a public fingerprint. */
static const char *const harmless_variables[] = {"*_PUBLIC_KEY_", "_GPG_KEY_", "*_SESSION_COOKIE_",
                                                 NULL};

/* Well-known kinds of token: a prefix, and at least 16 more characters. */
static const char *const token_prefixes[] = {"ghp_",        "gho_",   "ghs_", "ghu_",  "ghr_",
                                             "github_pat_", "glpat-", "sk-",  "xoxa-", "xoxb-",
                                             "xoxp-",       "hf_",    "AKIA", "ASIA"};

static bool is_token(const char *value)
{
    for (size_t i = 0; i < COUNT_OF(token_prefixes); i++) {
        size_t size = strlen(token_prefixes[i]);
        if (strncmp(value, token_prefixes[i], size) == 0 && strlen(value) >= size + 16)
            return true;
    }
    return false;
}

/* "://USER:PASSWORD@", anywhere in the value. */
static bool has_url_password(const char *value)
{
    for (const char *at = value; (at = strstr(at, "://"));) {
        at += strlen("://");
        size_t user_size = strcspn(at, "/:@ ");
        if (user_size == 0 || at[user_size] != ':')
            continue;
        const char *password = at + user_size + 1;
        size_t size = strcspn(password, "/@ ");
        if (size > 0 && password[size] == '@')
            return true;
    }
    return false;
}

bool secret_in_variable(const char *entry)
{
    size_t name_size = strcspn(entry, "=");
    const char *value = entry + name_size + (entry[name_size] == '=');
    if (!value[0] || strstr(value, CREDENTIAL_PLACEHOLDER))
        return false;
    char folded[256] = "_", start[256];
    size_t size = 1;
    for (; size <= name_size && size < sizeof folded - 2; size++) {
        unsigned char c = (unsigned char)entry[size - 1];
        folded[size] = isalnum(c) ? (char)toupper(c) : '_';
    }
    folded[size] = '_';
    /* Matching the pattern takes polynomial time, so only the value's start is tried. */
    snprintf(start, sizeof start, "%s", value);
    if (is_token(start) || has_url_password(start) ||
        fnmatch("*-----BEGIN*PRIVATE KEY-----*", start, 0) == 0)
        return true;
    return text_matches_any(folded, secret_variables) &&
           !text_matches_any(folded, harmless_variables);
}
