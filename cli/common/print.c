#include "cli/common/print.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "policy/quantity.h"

void print_fields(const json_t *object, const char *pattern)
{
    for (const char *open; (open = strchr(pattern, '{'));) {
        const char *key = open + 1 + (open[1] == '#'), *close = strchr(key, '}');
        assert(close);
        const json_t *value = json_object_getn(object, key, (size_t)(close - key));
        printf("%.*s", (int)(open - pattern), pattern);
        if (open[1] == '#')
            printf("%lld", json_integer_value(value));
        else
            print_string(value, SIZE_MAX);
        pattern = close + 1;
    }
    fputs(pattern, stdout);
}

void print_if_set(const json_t *object, const char *key, const char *pattern)
{
    if (*field_text(object, key))
        print_fields(object, pattern);
}

void print_joined(const json_t *object, const char *key, const char *separator)
{
    struct buf text = {0};
    append_joined(&text, object, key, separator);
    print_buf(&text);
}

/* It allocates nothing, so that an approver is never shown a request with a part left out. */
void print_string(const json_t *string, size_t limit)
{
    const unsigned char *bytes = (const unsigned char *)json_string_value(string);
    for (size_t i = 0; i < MIN(json_string_length(string), limit); i++)
        printf(bytes[i] >= ' ' && bytes[i] <= '~' ? "%c" : "\\x%02x", bytes[i]);
}

void print_duration(uint64_t ms)
{
    struct buf text = {0};
    if (ms > 0)
        policy_format_duration(&text, ms < 1000 ? ms : ms - ms % 1000);
    else
        buf_append_text(&text, "0s");
    print_buf(&text);
}

void print_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    putchar('\n');
}

int print_buf(struct buf *text)
{
    int error = text->failed ? -ENOMEM : 0;
    if (!error)
        (void)fwrite(buf_data(text), 1, buf_size(text), stdout);
    buf_free(text);
    return error;
}

bool print_wants_colour(void)
{
    const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");
    return isatty(STDOUT_FILENO) && !(refusal && *refusal) &&
           !(terminal && strcmp(terminal, "dumb") == 0);
}
