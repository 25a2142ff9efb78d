#include "wire/clues.h"

#include <ctype.h>
#include <string.h>

#include "base/macros.h"
#include "wire/addr.h"
#include "wire/name.h"

#define DIGITS "0123456789"
#define NAME_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS "-_."

struct service {
    const char *name;
    enum clue_use use;
    uint16_t port;
    const char *option, *variable; /* a program's, which choose another port */
};

static const struct service schemes[] = {
    {"https", CLUE_WEB, .port = 443},     {"wss", CLUE_WEB, .port = 443},
    {"http", CLUE_WEB, .port = 80},       {"ws", CLUE_WEB, .port = 80},
    {"ssh", CLUE_TCP, .port = 22},        {"sftp", CLUE_TCP, .port = 22},
    {"scp", CLUE_TCP, .port = 22},        {"git", CLUE_TCP, .port = 9418},
    {"rsync", CLUE_TCP, .port = 873},     {"smtp", CLUE_TCP, .port = 25},
    {"smtps", CLUE_TCP, .port = 465},     {"imap", CLUE_TCP, .port = 143},
    {"imaps", CLUE_TCP, .port = 993},     {"ldap", CLUE_TCP, .port = 389},
    {"ldaps", CLUE_TCP, .port = 636},     {"postgres", CLUE_TCP, .port = 5432},
    {"mysql", CLUE_TCP, .port = 3306},    {"postgresql", CLUE_TCP, .port = 5432},
    {"redis", CLUE_TCP, .port = 6379},    {"rediss", CLUE_TCP, .port = 6379},
    {"amqp", CLUE_TCP, .port = 5672},     {"amqps", CLUE_TCP, .port = 5671},
    {"mongodb", CLUE_TCP, .port = 27017},
};

static const struct service programs[] = {
    {"ssh", CLUE_TCP, 22, "-p", NULL},
    {"ssh-keyscan", CLUE_TCP, 22, "-p", NULL},
    {"psql", CLUE_TCP, 5432, "-p", "PGPORT="},
    {"pg_dump", CLUE_TCP, 5432, "-p", "PGPORT="},
    {"pg_restore", CLUE_TCP, 5432, "-p", "PGPORT="},
    {"pg_isready", CLUE_TCP, 5432, "-p", "PGPORT="},
    {"mysql", CLUE_TCP, 3306, "-P", "MYSQL_TCP_PORT="},
    {"mariadb", CLUE_TCP, 3306, "-P", "MYSQL_TCP_PORT="},
    {"redis-cli", CLUE_TCP, 6379, "-p", NULL},
    {"curl", CLUE_WEB, 0, NULL, NULL},
    {"wget", CLUE_WEB, 0, NULL, NULL},
    {"dig", CLUE_LOOKUP, 0, NULL, NULL},
    {"host", CLUE_LOOKUP, 0, NULL, NULL},
    {"nslookup", CLUE_LOOKUP, 0, NULL, NULL},
    {"getent", CLUE_LOOKUP, 0, NULL, NULL},
};

static const struct service *find_service(const struct service *services, size_t count,
                                          const char *name, size_t size)
{
    for (size_t i = 0; i < count; i++) {
        if (strlen(services[i].name) == size && memcmp(services[i].name, name, size) == 0)
            return &services[i];
    }
    return NULL;
}

/* The string after `word`, or for NULL the first. NULL at the end. */
static const char *next_word(struct clue_source source, const char *word)
{
    if (source.size == 0)
        return NULL;
    word = word ? word + strlen(word) + 1 : source.text;
    return memchr(word, '\0', source.size - (size_t)(word - source.text)) ? word : NULL;
}

/* FNV-1a. A collision only makes a hint wrong. */
static uint32_t hash_host(const char *host, size_t size)
{
    uint64_t hash = 2166136261;
    for (size_t i = 0; i < size; i++)
        hash = ((hash ^ (uint8_t)tolower((uint8_t)host[i])) * 16777619) & UINT32_MAX;
    return (uint32_t)hash;
}

static void add(struct clues *clues, const char *host, size_t size, enum clue_use use,
                uint16_t port)
{
    if (size > 1 && host[size - 1] == '.')
        size--;
    if (clues->count < CLUES_MAX && size < NAME_SIZE)
        clues->items[clues->count++] =
            (struct clue){hash_host(host, size), (uint8_t)size, (uint8_t)use, port};
}

/* The port that `text` begins with, or zero. */
static uint16_t read_port(const char *text)
{
    uint16_t port;
    return port_parse(&port, text, strspn(text, DIGITS)) < 0 ? 0 : port;
}

static enum clue_use use_of_port(uint16_t port)
{
    return port == 443 || port == 80 ? CLUE_WEB : CLUE_TCP;
}

/* A scheme may be compound, as in git+ssh or jdbc:postgresql. Its last known part counts. */
static const struct service *find_scheme(const char *word, const char *end)
{
    for (;;) {
        const char *start = end;
        while (start > word && isalnum((uint8_t)start[-1]))
            start--;
        const struct service *scheme =
            find_service(schemes, COUNT_OF(schemes), start, (size_t)(end - start));
        if (scheme || start == word || start[-1] != '+')
            return scheme;
        end = start - 1;
    }
}

static void read_url(struct clues *clues, const char *word)
{
    const char *mark = strstr(word, "://");
    if (!mark)
        return;
    const char *host = mark + 3;
    const char *at = memrchr(host, '@', strcspn(host, "/?# "));
    if (at)
        host = at + 1;
    size_t size = strspn(host, NAME_BYTES);
    uint16_t port = host[size] == ':' ? read_port(host + size + 1) : 0;
    const struct service *scheme = find_scheme(word, mark);
    if (size && scheme)
        add(clues, host, size, scheme->use, port ? port : scheme->port);
    else if (size && port)
        add(clues, host, size, use_of_port(port), port);
}

/* HOST:PORT, also as an option's or a variable's value; or HOST and then PORT, as nc takes them. */
static void read_pair(struct clues *clues, const char *word, const char *next, bool web)
{
    const char *equals = strchr(word, '=');
    const char *host = equals ? equals + 1 : word;
    size_t size = strspn(host, NAME_BYTES);
    uint16_t port = 0;
    if (host[size] == ':')
        port = read_port(host + size + 1);
    else if (!host[size] && next && !next[strspn(next, DIGITS)])
        port = read_port(next);
    if (size && port && host[0] != '-')
        add(clues, host, size, web ? CLUE_WEB : use_of_port(port), port);
}

/* -p N, -pN, --port N, --port=N, and port=N as in ssh's -o or in a libpq connection string. */
static uint16_t read_port_option(const char *word, const char *next, const char *option)
{
    const char *setting = strcasestr(word, "port=");
    if (setting)
        return read_port(setting + strlen("port="));
    if (strcmp(word, option) == 0 || strcmp(word, "--port") == 0)
        return next ? read_port(next) : 0;
    return strncmp(word, option, strlen(option)) == 0 ? read_port(word + strlen(option)) : 0;
}

static uint16_t find_program_port(const struct service *program, struct clue_source arguments,
                                  struct clue_source variables)
{
    uint16_t port = 0;
    for (const char *word = NULL; !port && program->option && (word = next_word(arguments, word));)
        port = read_port_option(word, next_word(arguments, word), program->option);
    for (const char *word = NULL;
         !port && program->variable && (word = next_word(variables, word));) {
        if (strncmp(word, program->variable, strlen(program->variable)) == 0)
            port = read_port(word + strlen(program->variable));
    }
    return port ? port : program->port;
}

void clues_read(struct clues *clues, struct clue_source arguments, struct clue_source variables)
{
    clues->count = 0;
    const char *path = next_word(arguments, NULL);
    if (!path)
        return;
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    const struct service *program = find_service(programs, COUNT_OF(programs), name, strlen(name));

    for (const char *word = path; (word = next_word(arguments, word));) {
        read_url(clues, word);
        /* To ssh and the like, such a pair is something else: a forwarding, or a remote command. */
        if (!program || program->use == CLUE_WEB)
            read_pair(clues, word, next_word(arguments, word), program != NULL);
    }
    if (program) {
        add(clues, "", 0, program->use, find_program_port(program, arguments, variables));
        return;
    }
    for (const char *word = NULL; (word = next_word(variables, word));) {
        read_url(clues, word);
        read_pair(clues, word, NULL, false);
    }
}

struct clue clues_find(const struct clues *clues, const char *host)
{
    size_t host_size = strlen(host);
    for (size_t i = 0; clues && i < clues->count && i < CLUES_MAX; i++) {
        const struct clue *clue = &clues->items[i];
        size_t size = clue->host_size;
        bool fits = size == host_size || (size < host_size && host[size] == '.');
        if (size == 0 || (fits && hash_host(host, size) == clue->host_hash))
            return *clue;
    }
    return (struct clue){0};
}
