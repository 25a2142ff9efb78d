/*
 * The input is a script for one relayed connection. Each end must hear a beginning of what the
 * other said, and a clean end only after all of it. A first byte that is odd sets an upload budget.
 *
 * A step is '~', a letter and its argument: those of link_act(), for the client or as capitals for
 * the origin; kN, which sends N KiB; b, which lets the next step come in the same turn; and tN,
 * which lets N seconds pass.
 */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

#include "tests/fuzz/session.h"
#include "worker/quota/budget.h"
#include "worker/sandbox/descriptors.h"
#include "worker/sandbox/recent.h"
#include "worker/tcp/conn.h"
#include "worker/tcp/memory_account.h"

#define SAID_MAX (512 * KIB)

enum {
    BUDGET_BYTES = 40000
};

__typeof__(splice) __wrap_splice;

/* The pipe is a real one. */
// NOLINTNEXTLINE(readability-non-const-parameter): the header declares it so.
ssize_t __wrap_splice(int from, loff_t *from_at, int to, loff_t *to_at, size_t size, unsigned flags)
{
    (void)from_at, (void)to_at, (void)flags;
    static uint8_t bytes[32 * KIB];
    const struct link *sink = link_of(to);
    size = MIN(size, sizeof bytes);
    if (!sink) {
        ssize_t got = recv(from, bytes, size, 0);
        return got > 0 ? write(to, bytes, (size_t)got) : got;
    }
    if (sink->room == 0 || sink->error)
        return send(to, bytes, 1, MSG_NOSIGNAL);
    ssize_t got = read(from, bytes, MIN(size, sink->room));
    assert(got > 0);
    return send(to, bytes, (size_t)got, MSG_NOSIGNAL);
}

static void check(const struct link *source, const struct link *sink)
{
    size_t size = buf_size(&sink->heard);
    assert(size <= buf_size(&source->said));
    assert(size == 0 || memcmp(buf_data(&sink->heard), buf_data(&source->said), size) == 0);
    if (!sink->error && (sink->shut || (!sink->open && sink->closes_gently)))
        assert(source->ended && size == buf_size(&source->said));
}

static void send_kib(struct link *link, size_t count)
{
    uint8_t block[KIB];
    for (size_t i = 0; i < count && buf_size(&link->said) < SAID_MAX; i++) {
        memset(block, (int)(buf_size(&link->said) / KIB), sizeof block);
        link_act(link, 's', reader_make(block, sizeof block));
    }
}

static void take_steps(struct reader input)
{
    for (bool is_batched = false; input.size;) {
        struct reader step = take_until(&input, '~');
        int letter = (int)reader_uint(&step, 1);
        size_t number = step.size ? step.data[0] : 0;
        struct link *link = &world.links[isupper(letter) != 0];
        if (letter == 't')
            loop_pass_time(number * 1000);
        else if (tolower(letter) == 'k')
            send_kib(link, number);
        else
            link_act(link, tolower(letter), step);
        if (!is_batched && letter != 'b')
            loop_settle();
        is_batched = letter == 'b';
    }
}

static void on_expiry(struct sandbox *sandbox)
{
    (void)sandbox;
    abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct own_network own;
    static struct policy *policies[2];
    if (!policies[0]) {
        policies[0] = parse_policy("version: 1\nallow: ['203.0.113.1:7']");
        policies[1] = parse_policy("version: 1\nallow: ['203.0.113.1:7']\nlimits: {upload: 40kB}");
    }
    struct reader input = reader_make(data, size);
    bool is_limited = reader_uint(&input, 1) % 2;
    world = (struct world){.now_ms = 1, .port = 7, .hears_all = true};
    struct sandbox sandbox = {
        .name = "agent", .policy = policies[is_limited], .own = &own, .names = &no_names};
    struct list conns = {&conns, &conns};
    int error = ledger_open(memory_file("", 0), "");
    error = error ? error : budget_open(&sandbox, 0, on_expiry);
    assert(error == 0 && descriptors_take(&sandbox));
    conn_open(&sandbox, &conns, link_open(), &(struct endpoint){{AF_INET, {203, 0, 113, 1}}, 7},
              NULL);
    world.links[0].connected = true;
    loop_settle();
    assert(world.link_count == 2);

    take_steps(input);
    static const char ending[] = "w~W~e~E~t\100";
    take_steps(reader_make(ending, strlen(ending)));
    const struct link *client = &world.links[0], *origin = &world.links[1];
    check(client, origin);
    check(origin, client);
    assert(!is_limited || buf_size(&origin->heard) <= BUDGET_BYTES);
    if (!is_limited && !client->error && !origin->error)
        assert(client->closes_gently && origin->closes_gently);

    relay_free_spare_pipe();
    recent_free(sandbox.recent);
    budget_close(&sandbox);
    ledger_close();
    links_free();
    assert(world.connections == 0 && world.borrowed == 0 && memory_account_total() == 0);
    assert(loop_is_empty() && services_are_idle());
    return 0;
}
