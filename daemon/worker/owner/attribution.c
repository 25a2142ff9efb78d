#include "worker/owner/attribution.h"

#include <errno.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/map.h"
#include "sys/loop.h"
#include "worker/owner/proc.h"

enum {
    WAITING_MAX = 128,
    OPENERS_MAX = 16384,
    ANSWER_TIMEOUT_MS = 1000, /* enough for the finder to start, at the first question */
    /* Walks over the UDP sockets may take a fiftieth of the worker's time. */
    WALK_US_PER_MS = 20,
    WALK_SAVED_MAX_US = 20000,
};

struct waiter {
    struct list link;
    uint64_t asked_ns;
    struct timeout timeout;
    attribution_callback *on_found;
    alignas(max_align_t) uint8_t context[];
};

/* It has no padding, so it compares as bytes. */
struct opener_key {
    uint32_t sandbox_id, port;
    uint8_t address[16];
};

/* Who sent a SYN. By the time that it is accepted, the socket may be closed and have no user. */
struct opener {
    struct map_node node;
    struct list link;
    struct opener_key key;
    uint32_t uid;
};

static struct {
    struct map by_key;
    struct list by_age;
    bool (*read_more)(void);
} openers = {.by_age = {&openers.by_age, &openers.by_age}};

static struct {
    struct diag diag;
    bool is_open;
    int64_t saved_us;
    uint64_t saved_at_ms;
} local;

static struct {
    struct watch watch;
    struct list waiters; /* oldest first */
    size_t waiter_count;
    uint64_t last_asked_ns;
    uint64_t answered_ms; /* or was first asked since */
    bool overdue;         /* nothing more waits for it until it has caught up */
} finder = {.waiters = {&finder.waiters, &finder.waiters}};

int attribution_use_diag(int fd)
{
    diag_start(&local.diag, fd);
    local.is_open = true;
    return 0;
}

static bool find_if_affordable(const struct flow *flow, struct diag_socket *socket)
{
    int64_t earned_us = (int64_t)(loop_awake_ms() - local.saved_at_ms) * WALK_US_PER_MS;
    local.saved_us = MIN(local.saved_us + earned_us, WALK_SAVED_MAX_US);
    local.saved_at_ms = loop_awake_ms();
    if (local.saved_us <= 0)
        return false;
    int64_t started_us = proc_cpu_time_us();
    bool found = diag_find(&local.diag, flow, socket);
    local.saved_us -= proc_cpu_time_us() - started_us;
    return found;
}

struct owner *attribution_look_up(const struct sandbox *sandbox, const struct flow *flow)
{
    if (sandbox->is_guest || !local.is_open)
        return NULL;
    struct diag_socket socket;
    bool found = flow->protocol == IPPROTO_UDP ? find_if_affordable(flow, &socket)
                                               : diag_find(&local.diag, flow, &socket);
    return found ? owner_new(socket.uid, 0, "") : NULL;
}

static struct waiter *oldest_waiter(void)
{
    return list_empty(&finder.waiters) ? NULL
                                       : CONTAINER_OF(finder.waiters.next, struct waiter, link);
}

/* Takes `owner`. */
static void release(struct waiter *waiter, struct owner *owner)
{
    list_remove(&waiter->link);
    timeout_stop(&waiter->timeout);
    finder.waiter_count--;
    waiter->on_found(owner, waiter->context);
    owner_unref(owner);
    free(waiter);
}

static void on_timeout(struct timeout *timeout)
{
    /* It may be this process that was held up. */
    if (recv(finder.watch.fd, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) > 0) {
        timeout_start(timeout, 0, on_timeout);
        return;
    }
    finder.answered_ms = finder.overdue ? finder.answered_ms : loop_awake_ms();
    finder.overdue = true;
    release(CONTAINER_OF(timeout, struct waiter, timeout), NULL);
}

static void stop_asking(void)
{
    watch_close(&finder.watch);
    list_each (node, &finder.waiters)
        release(CONTAINER_OF(node, struct waiter, link), NULL);
}

/* An answer that comes too late, or was meant for an earlier worker, fits no waiter. */
static void take_answer(const struct finder_answer *answer)
{
    struct waiter *waiter = oldest_waiter();
    finder.answered_ms = loop_awake_ms();
    if (answer->asked_ns == finder.last_asked_ns)
        finder.overdue = false;
    if (!waiter || waiter->asked_ns != answer->asked_ns)
        return;
    struct owner *owner = answer->found ? owner_new(answer->uid, answer->pid, answer->exe) : NULL;
    owner_set_clues(owner, &answer->clues);
    release(waiter, owner);
}

static void on_answers(struct watch *watch)
{
    while (watch->readable) {
        struct finder_answer answer;
        size_t fixed_size = offsetof(struct finder_answer, exe);
        ssize_t size = recv(watch->fd, &answer, fixed_size + sizeof answer.exe - 1, MSG_DONTWAIT);
        if (size < 0 && errno == EAGAIN) {
            watch->readable = false;
        } else if (size < (ssize_t)fixed_size) {
            stop_asking();
            return;
        } else {
            answer.exe[(size_t)size - fixed_size] = '\0';
            take_answer(&answer);
        }
    }
}

int attribution_use_finder(int fd)
{
    stop_asking();
    finder.overdue = false;
    return watch_start(&finder.watch, fd, on_answers);
}

bool attribution_has_stalled(void)
{
    return finder.overdue && loop_awake_ms() - finder.answered_ms > HELPER_STALL_MS;
}

bool attribution_ask(const struct flow *flow, attribution_callback *on_found, const void *context,
                     size_t size)
{
    if (!finder.watch.on_ready || finder.overdue || finder.waiter_count == WAITING_MAX)
        return false;
    uint64_t now_ns = uv_hrtime();
    struct finder_question question = {MAX(now_ns, finder.last_asked_ns + 1), *flow};
    struct waiter *waiter = malloc(sizeof *waiter + size);
    if (!waiter || send(finder.watch.fd, &question, sizeof question, MSG_DONTWAIT) < 0) {
        free(waiter);
        return false;
    }
    *waiter = (struct waiter){.asked_ns = question.asked_ns, .on_found = on_found};
    memcpy(waiter->context, context, size);
    list_append(&finder.waiters, &waiter->link);
    timeout_start(&waiter->timeout, ANSWER_TIMEOUT_MS, on_timeout);
    finder.waiter_count++;
    finder.last_asked_ns = question.asked_ns;
    return true;
}

static struct opener *find_opener(const struct opener_key *key)
{
    struct map_node *node = map_find(&openers.by_key, key, sizeof *key);
    return node ? CONTAINER_OF(node, struct opener, node) : NULL;
}

static struct opener_key key_of(uint32_t sandbox_id, const struct endpoint *source)
{
    struct opener_key key = {sandbox_id, source->port, {0}};
    memcpy(key.address, source->addr.bytes, addr_size(&source->addr));
    return key;
}

static void drop_opener(struct opener *opener)
{
    if (!opener)
        return;
    map_remove(&openers.by_key, &opener->node);
    list_remove(&opener->link);
    free(opener);
}

void attribution_note_opener(uint32_t sandbox_id, const struct endpoint *source, uint32_t uid)
{
    if (!local.is_open)
        return;
    struct opener_key key = key_of(sandbox_id, source);
    drop_opener(find_opener(&key));
    if (openers.by_key.count == OPENERS_MAX)
        drop_opener(CONTAINER_OF(openers.by_age.next, struct opener, link));
    struct opener *opener = malloc(sizeof *opener);
    if (!opener)
        return;
    *opener = (struct opener){.key = key, .uid = uid};
    if (map_insert(&openers.by_key, &opener->node, &opener->key, sizeof opener->key) == 0)
        list_append(&openers.by_age, &opener->link);
    else
        free(opener);
}

void attribution_forget_openers(void)
{
    list_each (node, &openers.by_age)
        drop_opener(CONTAINER_OF(node, struct opener, link));
    map_free(&openers.by_key);
}

void attribution_use_reports(bool (*read_more)(void))
{
    openers.read_more = read_more;
}

static struct owner *take_opener(struct opener_key key)
{
    struct opener *opener = find_opener(&key);
    for (int i = 0; !opener && i < OPENERS_MAX && openers.read_more && openers.read_more(); i++)
        opener = find_opener(&key);
    struct owner *owner = opener ? owner_new(opener->uid, 0, "") : NULL;
    drop_opener(opener);
    return owner;
}

void attribution_find(const struct sandbox *sandbox, const struct flow *flow,
                      attribution_callback *on_found, void *context, size_t size)
{
    if (attribution_ask(flow, on_found, context, size))
        return;
    bool is_reported = !sandbox->is_guest && local.is_open && flow->protocol == IPPROTO_TCP;
    struct owner *owner = is_reported ? take_opener(key_of(sandbox->id, &flow->source)) : NULL;
    owner = owner ? owner : attribution_look_up(sandbox, flow);
    on_found(owner, context);
    owner_unref(owner);
}

bool attribution_close(void)
{
    bool any = finder.waiter_count > 0;
    stop_asking();
    attribution_forget_openers();
    if (local.is_open)
        netlink_close(local.diag.socket);
    local.is_open = false;
    return any;
}
