#include "supervisor/credential_text.h"

#include <ctype.h>
#include <jansson.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/param.h>
#include <time.h>

enum {
    AWS_WORDS = 3,
    LIFETIME_MAX_S = 366 * 24 * 3600,
};

static struct reader trim(struct reader text)
{
    static const char bom[] = "\xef\xbb\xbf";
    reader_take(&text, reader_starts_with(text, bom) ? strlen(bom) : 0);
    while (text.size > 0 && isspace(text.data[0]))
        reader_take(&text, 1);
    while (text.size > 0 && isspace(text.data[text.size - 1]))
        text.size--;
    return text;
}

static const char *check_encoding(struct reader text)
{
    bool is_utf16 = reader_starts_with(text, "\xff\xfe") || reader_starts_with(text, "\xfe\xff");
    return is_utf16 ? "is UTF-16; save it as UTF-8" : NULL;
}

const char *credential_text_line(struct buf *out, struct reader text)
{
    const char *fault =
        text.size > CREDENTIAL_MAX_BYTES ? CREDENTIAL_TOO_LONG : check_encoding(text);
    text = trim(text);
    if (fault || text.size == 0)
        return fault ? fault : "is empty";
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] == '\n' || text.data[i] == '\r')
            return "has more than one line";
        if (iscntrl(text.data[i]))
            return "holds a control character";
    }
    out->secret = true;
    buf_append(out, text.data, text.size);
    return out->failed ? "does not fit in memory" : NULL;
}

static const char *join_keys(struct buf *out, const struct reader words[AWS_WORDS],
                             const char *if_missing)
{
    const char *fault = words[0].size && words[1].size ? NULL : if_missing;
    for (size_t i = 0; !fault && i < AWS_WORDS && words[i].size; i++) {
        buf_append_text(out, i ? " " : "");
        fault = memchr(words[i].data, ' ', words[i].size) ? "has a key with a space in it"
                                                          : credential_text_line(out, words[i]);
    }
    if (fault)
        buf_free(out);
    return fault;
}

static struct reader member_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return reader_make(text ? text : "", text ? strlen(text) : 0);
}

/* OAuth gives seconds, some servers as a string. Others give a date, or a Unix time. */
static double find_lifetime_s(const json_t *answer)
{
    const json_t *seconds = json_object_get(answer, "expires_in");
    if (seconds)
        return json_is_string(seconds) ? strtod(json_string_value(seconds), NULL)
                                       : json_number_value(seconds);
    const json_t *unix_time = json_object_get(answer, "expires_at");
    if (json_number_value(unix_time) > 0)
        return json_number_value(unix_time) - (double)time(NULL);
    struct reader stamp = member_of(answer, "expires_at");
    struct tm date = {0};
    stamp = stamp.size ? stamp : member_of(answer, "Expiration");
    const char *zone = strptime((const char *)stamp.data, "%Y-%m-%dT%H:%M:%S", &date);
    if (!zone || !strptime(zone + strspn(zone, ".0123456789"), "%z", &date))
        return 0;
    long offset_s = date.tm_gmtoff;
    return difftime(timegm(&date) - offset_s, time(NULL));
}

const char *credential_text_output(struct buf *out, struct reader text, bool is_aws,
                                   uint64_t *lifetime_ms)
{
    *lifetime_ms = 0;
    text = trim(text);
    if (!is_aws && !reader_starts_with(text, "{"))
        return credential_text_line(out, text);
    json_t *answer = json_loadb((const char *)text.data, text.size, 0, NULL);
    struct reader words[AWS_WORDS] = {member_of(answer, "AccessKeyId"),
                                      member_of(answer, "SecretAccessKey"),
                                      member_of(answer, "SessionToken")};
    struct reader token = member_of(answer, "access_token");
    token = token.size ? token : member_of(answer, "token");
    double lifetime_s = find_lifetime_s(answer);
    const char *fault = "printed JSON with no `access_token` or `token`";
    if (lifetime_s < 0)
        fault = "printed a value that has expired";
    else if (is_aws)
        fault =
            join_keys(out, words, "are not in its output, as `AccessKeyId` and `SecretAccessKey`");
    else if (token.size)
        fault = credential_text_line(out, token);
    if (lifetime_s > 0)
        *lifetime_ms = (uint64_t)(MIN(lifetime_s, LIFETIME_MAX_S) * 1000);
    json_decref(answer);
    return fault;
}

static bool is_word(struct reader text, const char *word,
                    int (*compare)(const char *, const char *, size_t))
{
    text = trim(text);
    return text.size == strlen(word) && compare((const char *)text.data, word, text.size) == 0;
}

const char *credential_text_profile(struct buf *out, struct reader text, const char *profile)
{
    static const char *const keys[AWS_WORDS] = {"aws_access_key_id", "aws_secret_access_key",
                                                "aws_session_token"};
    const char *fault = check_encoding(text);
    struct reader words[AWS_WORDS] = {0};
    for (bool is_wanted = false; !fault && text.size > 0;) {
        struct reader line = trim(reader_until(&text, '\n'));
        if (reader_starts_with(line, "[")) {
            reader_take(&line, 1);
            is_wanted = is_word(reader_until(&line, ']'), profile, strncmp);
        }
        struct reader key = reader_until(&line, '=');
        for (size_t i = 0; is_wanted && i < AWS_WORDS; i++)
            if (is_word(key, keys[i], strncasecmp))
                words[i] = trim(line);
    }
    return fault ? fault
                 : join_keys(
                       out, words,
                       "are not in the AWS credentials file, under [NAME] with no word `profile`");
}
