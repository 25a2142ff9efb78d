/* sys/loop.h on the world's clock and sockets. Events are edge-triggered, as the real ones are. */
#include <errno.h>
#include <unistd.h>

#include "tests/fuzz/session.h"

/* Far more than any script has work for, so that only a pump which spins reaches it. */
enum {
    TURNS_MAX = 20000
};

static struct list tasks = {&tasks, &tasks};
static struct list timeouts = {&timeouts, &timeouts}; /* in order of their due time */

uint64_t loop_now_ms(void)
{
    return world.now_ms;
}

uint64_t loop_awake_ms(void)
{
    return world.now_ms;
}

int watch_start(struct watch *watch, int fd, void (*on_ready)(struct watch *watch))
{
    *watch = (struct watch){.on_ready = on_ready, .fd = fd};
    link_of(fd)->watch = watch;
    link_of(fd)->changed = true;
    return 0;
}

void watch_mute(struct watch *watch, bool muted)
{
    link_of(watch->fd)->changed |= watch->muted && !muted;
    watch->muted = muted;
}

int watch_move(struct watch *to, struct watch *from, void (*on_ready)(struct watch *watch))
{
    if (!from->on_ready)
        return -EBADF;
    *to = *from;
    *from = (struct watch){0};
    to->on_ready = on_ready;
    link_of(to->fd)->watch = to;
    return 0;
}

void watch_close(struct watch *watch)
{
    if (watch->on_ready)
        close(watch->fd);
    *watch = (struct watch){0};
}

void task_post(struct task *task, void (*run)(struct task *task))
{
    if (list_linked(&task->link))
        return;
    task->run = run;
    list_append(&tasks, &task->link);
}

void task_cancel(struct task *task)
{
    list_remove(&task->link);
}

static struct timeout *timeout_of(struct list *node)
{
    return CONTAINER_OF(node, struct timeout, link);
}

void timeout_start(struct timeout *timeout, uint64_t delay_ms,
                   void (*on_due)(struct timeout *timeout))
{
    timeout_stop(timeout);
    timeout->on_due = on_due;
    timeout->due_ms = world.now_ms + (delay_ms ? delay_ms : 1);
    struct list *successor = timeouts.next;
    while (successor != &timeouts && timeout_of(successor)->due_ms <= timeout->due_ms)
        successor = successor->next;
    list_append(successor, &timeout->link);
}

void timeout_stop(struct timeout *timeout)
{
    list_remove(&timeout->link);
}

static bool deliver_event(struct link *link)
{
    struct watch *watch = link->watch;
    if (!watch || !link->changed || !(link->connected || link->error))
        return false;
    link->changed = false;
    watch->broken |= link->error != 0;
    watch->hung_up |= link->ended || link->error;
    watch->readable |= watch->hung_up || (!watch->muted && link->read_size < buf_size(&link->said));
    watch->writable |= link->room > 0 || link->error;
    watch->on_ready(watch);
    return true;
}

static bool turn(void)
{
    bool busy = services_advance();
    for (size_t i = 0; i < world.link_count; i++)
        busy |= deliver_event(&world.links[i]);
    struct list batch;
    list_move(&batch, &tasks);
    for (struct list *node; (node = list_pop(&batch)); busy = true) {
        struct task *task = CONTAINER_OF(node, struct task, link);
        task->run(task);
    }
    return busy;
}

void loop_settle(void)
{
    world.in_daemon = true;
    for (unsigned turns = 0; turn(); turns++)
        assert(turns < TURNS_MAX);
    world.in_daemon = false;
}

void loop_pass_time(uint64_t ms)
{
    uint64_t end_ms = world.now_ms + ms;
    while (!list_empty(&timeouts) && timeout_of(timeouts.next)->due_ms <= end_ms) {
        struct timeout *timeout = timeout_of(list_pop(&timeouts));
        world.now_ms = timeout->due_ms;
        timeout->on_due(timeout);
        loop_settle();
    }
    world.now_ms = end_ms;
}

bool loop_is_empty(void)
{
    return list_empty(&tasks) && list_empty(&timeouts);
}
