/*
 * A process's event sources, on top of its one libuv loop.
 *
 * Sockets are watched edge-triggered, in an epoll set that libuv polls as one descriptor. A
 * uv_poll_t for each would cost several system calls whenever back-pressure changes what a
 * connection waits for; here a socket costs one in its life. Tasks and timeouts cannot fail, and
 * everything stops at once, so an owner may be freed as soon as its members are stopped, even from
 * their callbacks. A zeroed watch, task or timeout is stopped.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

#include "base/buf.h"
#include "base/list.h"

int loop_open(uv_loop_t *uv);

/*
 * As uv_run(), until loop_stop(), for a process whose events are nearly all watches. It waits in
 * this epoll set and has that watch libuv's, which saves a system call in each turn.
 */
int loop_run(uv_loop_t *uv);
void loop_stop(void);

/* Closes the libuv handles; the caller runs `uv` once more to finish that. */
void loop_close(void);

/* Milliseconds on a clock that cannot be set, and that runs on while the machine is suspended. */
uint64_t loop_now_ms(void);

/* The same, but it stands still in a suspend: for how long another process has been waited for. */
uint64_t loop_awake_ms(void);

/*
 * The watches and tasks that name a share get a millisecond of each turn between them. What is left
 * waits for the next turn, in order, so that one owner's flood delays another by little.
 */
struct share {
    struct list link; /* while it is behind */
    struct list tasks;
    struct buf events;
    uint64_t turn, spent_ns;
};

/* Its watches and tasks must be stopped. */
void share_close(struct share *share);

/*
 * A non-blocking descriptor. The loop sets the flags and calls `on_ready`; the owner clears
 * `readable` or `writable` when it meets EAGAIN, and is not called again for what it left unread.
 */
struct watch {
    void (*on_ready)(struct watch *watch); /* NULL while stopped; may be replaced */
    struct watch_layer *layer;             /* owned; NULL where the bytes are the socket's own */
    struct share *share;                   /* may be set once it is started */
    int fd;
    bool readable, writable, muted;
    bool hung_up; /* the peer sends no more */
    bool broken;  /* an error is pending, such as a reset */
    bool urgent; /* TCP urgent data was seen, at which reads stop short and splice stops for good */
};

/* Stands between a socket and sys/sockets.h, whose results and duties to the flags it has. */
struct watch_layer {
    ssize_t (*read)(struct watch *watch, uint8_t *data, size_t capacity, bool peek);
    ssize_t (*write)(struct watch *watch, const uint8_t *data, size_t size);
    void (*free)(struct watch_layer *layer);
};

/* Takes `fd`, and closes it on failure. */
int watch_start(struct watch *watch, int fd, void (*on_ready)(struct watch *watch));

/* While its owner could not read anyway, arriving bytes need not wake the loop. An end still does.
 */
void watch_mute(struct watch *watch, bool muted);

/* Hands a started watch to another owner, flags and all. */
int watch_move(struct watch *to, struct watch *from, void (*on_ready)(struct watch *watch));
void watch_close(struct watch *watch);

/* For a descriptor that another process has too, which would otherwise go on waking this one. */
void watch_close_shared(struct watch *watch);

/* Stops a started watch, and gives its descriptor back. */
int watch_release(struct watch *watch);

/* Work for the end of this turn, or of the next if a task posted it: how a busy owner yields. */
struct task {
    struct list link;
    void (*run)(struct task *task);
    struct share *share; /* may be NULL */
};

/* Posting a task that is already posted changes nothing. */
void task_post(struct task *task, void (*run)(struct task *task));
void task_cancel(struct task *task);

struct timeout {
    struct list link;
    uint64_t due_ms;
    void (*on_due)(struct timeout *timeout);
};

/* Starts or restarts. This takes constant time when the delays in use are a few constants. */
void timeout_start(struct timeout *timeout, uint64_t delay_ms,
                   void (*on_due)(struct timeout *timeout));
void timeout_stop(struct timeout *timeout);

static inline bool timeout_active(const struct timeout *timeout)
{
    return list_linked(&timeout->link);
}
