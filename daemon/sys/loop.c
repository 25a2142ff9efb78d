#include "sys/loop.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "base/macros.h"

enum {
    EVENTS_PER_TURN = 128,
    LANE_COUNT = 24,
    SLICE_NS = 1000000,
};

/*
 * Events name a descriptor and a generation, never a pointer: epoll goes on reporting a closed
 * descriptor while another process has a copy, and a batch may outlive the watches in it.
 */
struct slot {
    struct watch *watch;
    uint32_t generation;
    bool deferred; /* its share has an event for it */
};

/* Timeouts in order of their due time. Those with equal delays share a lane, and so just append. */
struct lane {
    struct list timeouts;
    uint64_t delay_ms;
};

static struct {
    int epoll;
    uv_poll_t poll;
    uv_check_t turn_end;
    uv_idle_t awake; /* active while tasks wait, which keeps libuv from sleeping */
    uv_timer_t timer;
    uint64_t timer_due_ms;
    struct slot *slots;
    size_t slot_count;
    struct list tasks;
    struct list behind; /* shares */
    uint64_t turn;
    bool stopped;
    struct lane lanes[LANE_COUNT];
} loop;

static void on_timer(uv_timer_t *timer);

static void on_awake(uv_idle_t *idle)
{
    (void)idle;
}

/* Shares. */

static bool has_time(struct share *share)
{
    if (share->turn != loop.turn) {
        share->turn = loop.turn;
        share->spent_ns = 0;
    }
    return share->spent_ns < SLICE_NS;
}

/* Returns whether more work for the share has to wait. */
static bool falls_behind(struct share *share)
{
    if (!share || (!list_linked(&share->link) && has_time(share)))
        return false;
    if (!list_linked(&share->link)) {
        list_init(&share->tasks);
        list_append(&loop.behind, &share->link);
    }
    return true;
}

static void run_watch(struct watch *watch)
{
    struct share *share = watch->share;
    uint64_t started_ns = share ? uv_hrtime() : 0;
    watch->on_ready(watch);
    if (share)
        share->spent_ns += uv_hrtime() - started_ns;
}

static void run_task(struct list *node)
{
    struct task *task = CONTAINER_OF(node, struct task, link);
    struct share *share = task->share;
    uint64_t started_ns = share ? uv_hrtime() : 0;
    task->run(task);
    if (share)
        share->spent_ns += uv_hrtime() - started_ns;
}

static struct slot *slot_of(uint64_t event)
{
    struct slot *slot = &loop.slots[(uint32_t)event];
    return slot->watch && slot->generation == event >> 32 ? slot : NULL;
}

/* Without memory, the event is served at once. */
static bool defer(struct slot *slot, uint64_t event)
{
    struct share *share = slot->watch->share;
    if (slot->deferred || !falls_behind(share))
        return slot->deferred;
    buf_append(&share->events, &event, sizeof event);
    slot->deferred = !share->events.failed;
    share->events.failed = false;
    return slot->deferred;
}

static void catch_up(struct share *share)
{
    while (has_time(share) && (buf_size(&share->events) || !list_empty(&share->tasks))) {
        uint64_t event;
        if (buf_size(&share->events)) {
            memcpy(&event, buf_data(&share->events), sizeof event);
            buf_consume(&share->events, sizeof event);
            struct slot *slot = slot_of(event);
            if (slot) {
                slot->deferred = false;
                run_watch(slot->watch);
            }
        }
        if (!list_empty(&share->tasks))
            run_task(list_pop(&share->tasks));
    }
    if (!buf_size(&share->events) && list_empty(&share->tasks))
        list_remove(&share->link);
}

void share_close(struct share *share)
{
    list_remove(&share->link);
    buf_free(&share->events);
}

/* A turn. */

static void poll_watches(int timeout_ms)
{
    struct epoll_event events[EVENTS_PER_TURN];
    int count = epoll_wait(loop.epoll, events, EVENTS_PER_TURN, timeout_ms);
    /* libuv's timers stand still in a suspend. What fell due meanwhile comes before any traffic. */
    if (loop.timer_due_ms <= loop_now_ms())
        on_timer(&loop.timer);
    for (int i = 0; i < count; i++) {
        struct slot *slot = slot_of(events[i].data.u64);
        if (!slot)
            continue;
        struct watch *watch = slot->watch;
        uint32_t flags = events[i].events;
        watch->readable |= (flags & (EPOLLIN | EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
        watch->writable |= (flags & (EPOLLOUT | EPOLLHUP | EPOLLERR)) != 0;
        watch->hung_up |= (flags & (EPOLLRDHUP | EPOLLHUP)) != 0;
        watch->broken |= (flags & EPOLLERR) != 0;
        watch->urgent |= (flags & EPOLLPRI) != 0;
        if (!defer(slot, events[i].data.u64))
            run_watch(watch);
    }
}

static void on_events(uv_poll_t *poll, int status, int ready)
{
    (void)poll, (void)status, (void)ready;
    poll_watches(0);
}

static bool is_busy(void)
{
    return !list_empty(&loop.tasks) || !list_empty(&loop.behind);
}

static void on_turn_end(uv_check_t *check)
{
    (void)check;
    struct list batch;
    list_move(&batch, &loop.tasks);
    for (struct list *node; (node = list_pop(&batch));) {
        struct share *share = CONTAINER_OF(node, struct task, link)->share;
        if (falls_behind(share))
            list_append(&share->tasks, node);
        else
            run_task(node);
    }
    list_each (node, &loop.behind)
        catch_up(CONTAINER_OF(node, struct share, link));
    loop.turn++;
    if (is_busy())
        uv_idle_start(&loop.awake, on_awake);
    else
        uv_idle_stop(&loop.awake);
}

static void on_libuv_ready(struct watch *watch)
{
    (void)watch;
    uv_run(loop.timer.loop, UV_RUN_NOWAIT);
}

int loop_run(uv_loop_t *uv)
{
    struct watch libuv;
    /* Two epoll sets cannot hold each other, and libuv changes its set only as it runs. */
    uv_poll_stop(&loop.poll);
    uv_check_stop(&loop.turn_end);
    uv_run(uv, UV_RUN_NOWAIT);
    int error = watch_start(&libuv, uv_backend_fd(uv), on_libuv_ready);
    while (!error && !loop.stopped) {
        uint64_t now_ms = loop_now_ms();
        uint64_t left_ms = MIN(loop.timer_due_ms - MIN(now_ms, loop.timer_due_ms), INT32_MAX);
        poll_watches(is_busy() ? 0 : (int)left_ms);
        on_turn_end(NULL);
    }
    if (!error)
        watch_release(&libuv);
    uv_check_start(&loop.turn_end, on_turn_end);
    return error ? error : uv_poll_start(&loop.poll, UV_READABLE, on_events);
}

void loop_stop(void)
{
    loop.stopped = true;
}

int loop_open(uv_loop_t *uv)
{
    loop.timer_due_ms = UINT64_MAX;
    list_init(&loop.tasks);
    list_init(&loop.behind);
    for (size_t i = 0; i < LANE_COUNT; i++)
        list_init(&loop.lanes[i].timeouts);

    loop.epoll = epoll_create1(EPOLL_CLOEXEC);
    if (loop.epoll < 0)
        return -errno;
    int error = uv_poll_init(uv, &loop.poll, loop.epoll);
    if (error < 0) {
        close(loop.epoll);
        return error;
    }
    uv_idle_init(uv, &loop.awake);
    uv_timer_init(uv, &loop.timer);
    uv_check_init(uv, &loop.turn_end);
    uv_check_start(&loop.turn_end, on_turn_end);
    return uv_poll_start(&loop.poll, UV_READABLE, on_events);
}

static void on_poll_closed(uv_handle_t *handle)
{
    (void)handle;
    close(loop.epoll);
    free(loop.slots);
    loop.slots = NULL;
    loop.slot_count = 0;
}

void loop_close(void)
{
    uv_close((uv_handle_t *)&loop.poll, on_poll_closed);
    uv_close((uv_handle_t *)&loop.turn_end, NULL);
    uv_close((uv_handle_t *)&loop.awake, NULL);
    uv_close((uv_handle_t *)&loop.timer, NULL);
}

uint64_t loop_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

uint64_t loop_awake_ms(void)
{
    return uv_hrtime() / 1000000;
}

static int register_descriptor(int fd)
{
    if ((size_t)fd >= loop.slot_count) {
        size_t count = 2 * (size_t)fd + 64;
        struct slot *slots = reallocarray(loop.slots, count, sizeof *slots);
        if (!slots)
            return -ENOMEM;
        memset(slots + loop.slot_count, 0, (count - loop.slot_count) * sizeof *slots);
        loop.slots = slots;
        loop.slot_count = count;
    }
    struct epoll_event event = {
        .events = EPOLLIN | EPOLLPRI | EPOLLOUT | EPOLLRDHUP | EPOLLET,
        .data.u64 = (uint64_t)++loop.slots[fd].generation << 32 | (uint32_t)fd,
    };
    if (epoll_ctl(loop.epoll, EPOLL_CTL_ADD, fd, &event) == 0)
        return 0;
    return errno == EEXIST && epoll_ctl(loop.epoll, EPOLL_CTL_MOD, fd, &event) == 0 ? 0 : -errno;
}

int watch_start(struct watch *watch, int fd, void (*on_ready)(struct watch *watch))
{
    int error = register_descriptor(fd);
    if (error < 0) {
        close(fd);
        return error;
    }
    *watch = (struct watch){.on_ready = on_ready, .fd = fd};
    loop.slots[fd].watch = watch;
    loop.slots[fd].deferred = false;
    return 0;
}

void watch_mute(struct watch *watch, bool muted)
{
    if (watch->muted == muted)
        return;
    watch->muted = muted;
    struct epoll_event event = {
        .events = (muted ? 0 : EPOLLIN | EPOLLPRI) | EPOLLOUT | EPOLLRDHUP | EPOLLET,
        .data.u64 = (uint64_t)loop.slots[watch->fd].generation << 32 | (uint32_t)watch->fd,
    };
    epoll_ctl(loop.epoll, EPOLL_CTL_MOD, watch->fd, &event);
}

int watch_move(struct watch *to, struct watch *from, void (*on_ready)(struct watch *watch))
{
    if (!from->on_ready)
        return -EBADF;
    *to = *from;
    *from = (struct watch){0};
    to->on_ready = on_ready;
    loop.slots[to->fd].watch = to;
    return 0;
}

void watch_close(struct watch *watch)
{
    if (!watch->on_ready)
        return;
    loop.slots[watch->fd].watch = NULL;
    if (watch->layer)
        watch->layer->free(watch->layer);
    close(watch->fd);
    *watch = (struct watch){0};
}

int watch_release(struct watch *watch)
{
    int fd = watch->fd;
    epoll_ctl(loop.epoll, EPOLL_CTL_DEL, fd, NULL);
    loop.slots[fd].watch = NULL;
    *watch = (struct watch){0};
    return fd;
}

void watch_close_shared(struct watch *watch)
{
    if (watch->on_ready)
        close(watch_release(watch));
}

void task_post(struct task *task, void (*run)(struct task *task))
{
    if (list_linked(&task->link))
        return;
    task->run = run;
    list_append(&loop.tasks, &task->link);
    uv_idle_start(&loop.awake, on_awake);
}

void task_cancel(struct task *task)
{
    list_remove(&task->link);
}

static struct timeout *timeout_of(struct list *node)
{
    return CONTAINER_OF(node, struct timeout, link);
}

static struct timeout *earliest_timeout(void)
{
    struct timeout *earliest = NULL;
    for (size_t i = 0; i < LANE_COUNT; i++) {
        const struct list *timeouts = &loop.lanes[i].timeouts;
        if (!list_empty(timeouts) &&
            (!earliest || timeout_of(timeouts->next)->due_ms < earliest->due_ms))
            earliest = timeout_of(timeouts->next);
    }
    return earliest;
}

static void wake_by(uint64_t due_ms, uint64_t now_ms)
{
    if (due_ms >= loop.timer_due_ms)
        return;
    loop.timer_due_ms = due_ms;
    uv_timer_start(&loop.timer, on_timer, due_ms - now_ms, 0);
}

static void on_timer(uv_timer_t *timer)
{
    (void)timer;
    uint64_t now_ms = loop_now_ms();
    struct timeout *timeout;
    while ((timeout = earliest_timeout()) && timeout->due_ms <= now_ms) {
        timeout_stop(timeout);
        timeout->on_due(timeout);
    }
    loop.timer_due_ms = UINT64_MAX;
    if (timeout)
        wake_by(timeout->due_ms, now_ms);
}

static struct lane *lane_for(uint64_t delay_ms)
{
    struct lane *vacant = NULL;
    for (struct lane *lane = loop.lanes; lane < loop.lanes + LANE_COUNT; lane++) {
        if (lane->delay_ms == delay_ms)
            return lane;
        if (!vacant && list_empty(&lane->timeouts))
            vacant = lane;
    }
    if (!vacant)
        return &loop.lanes[LANE_COUNT - 1];
    vacant->delay_ms = delay_ms;
    return vacant;
}

void timeout_start(struct timeout *timeout, uint64_t delay_ms,
                   void (*on_due)(struct timeout *timeout))
{
    timeout_stop(timeout);
    timeout->on_due = on_due;
    uint64_t now_ms = loop_now_ms();
    /* At least a millisecond, so that a callback which restarts itself cannot hold the loop. */
    timeout->due_ms = now_ms + (delay_ms ? delay_ms : 1);

    struct list *head = &lane_for(delay_ms)->timeouts;
    struct list *successor = head;
    while (successor->prev != head && timeout_of(successor->prev)->due_ms > timeout->due_ms)
        successor = successor->prev;
    list_append(successor, &timeout->link);
    wake_by(timeout->due_ms, now_ms);
}

void timeout_stop(struct timeout *timeout)
{
    list_remove(&timeout->link);
}
