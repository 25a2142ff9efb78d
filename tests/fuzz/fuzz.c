#include "tests/fuzz/fuzz.h"

#include <sys/mman.h>
#include <unistd.h>

#include "wire/name.h"

struct reader take_until(struct reader *input, char mark)
{
    const uint8_t *end = memchr(input->data, mark, input->size);
    struct reader part = reader_take(input, end ? (size_t)(end - input->data) : input->size);
    reader_take(input, end != NULL);
    return part;
}

char *take_string(struct reader *input, char mark)
{
    struct reader part = take_until(input, mark);
    char *text = strndup((const char *)part.data, part.size);
    assert(text);
    return text;
}

bool is_printable(const void *data, size_t size, const char *others)
{
    const uint8_t *bytes = data;
    for (size_t i = 0; i < size; i++) {
        if ((bytes[i] < ' ' || bytes[i] > '~') && !(bytes[i] && strchr(others, bytes[i])))
            return false;
    }
    return true;
}

bool is_canonical(const char *name)
{
    char again[NAME_SIZE];
    return name_canonical(again, name, strlen(name)) == 0 && strcmp(again, name) == 0;
}

bool same_bytes(const struct buf *a, const struct buf *b)
{
    return buf_size(a) == buf_size(b) && memcmp(buf_data(a), buf_data(b), buf_size(a)) == 0;
}

void check_explained(int result, struct buf *error)
{
    assert((result < 0) == (buf_size(error) > 0));
    assert(is_printable(buf_data(error), buf_size(error), ""));
    buf_free(error);
}

int memory_file(const void *data, size_t size)
{
    int fd = memfd_create("fuzz", MFD_CLOEXEC);
    ssize_t written = write(fd, data, size);
    assert(written == (ssize_t)size);
    return fd;
}

static int read_text(void *context, const char *path, struct buf *text)
{
    (void)path;
    buf_append_text(text, context);
    return 0;
}

struct policy *parse_policy(const char *text)
{
    struct policy *policy;
    struct policy_input input = {.path = "policy.yaml", .read = read_text, .context = (void *)text};
    int error = policy_parse(&policy, &input, &(struct buf){0});
    assert(error == 0);
    return policy;
}
