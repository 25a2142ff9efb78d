#include "sys/thread.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "sys/loop.h"

static struct list waiting = {&waiting, &waiting};
static struct thread_job *current;
static uv_thread_t thread;
static uv_sem_t started, work;
static struct watch done; /* an eventfd */
static atomic_bool stopping;

static void run_thread(void *unused)
{
    (void)unused;
    uv_sem_post(&started);
    for (uv_sem_wait(&work); !stopping; uv_sem_wait(&work)) {
        current->run();
        (void)eventfd_write(done.fd, 1);
    }
}

static void start_next(void)
{
    if (current || list_empty(&waiting))
        return;
    current = CONTAINER_OF(list_pop(&waiting), struct thread_job, link);
    uv_sem_post(&work);
}

static void on_done(struct watch *watch)
{
    eventfd_t count;
    if (eventfd_read(watch->fd, &count) < 0)
        return;
    const struct thread_job *job = current;
    current = NULL;
    start_next();
    job->on_done();
}

void thread_post(struct thread_job *job)
{
    list_append(&waiting, &job->link);
    start_next();
}

int thread_start(void)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), error;
    if (fd < 0)
        return -errno;
    if ((error = uv_sem_init(&started, 0)) || (error = uv_sem_init(&work, 0)) ||
        (error = watch_start(&done, fd, on_done)) ||
        (error = uv_thread_create(&thread, run_thread, NULL)))
        return error;
    /* The C library sets a thread up with system calls that the filter would refuse. */
    uv_sem_wait(&started);
    return 0;
}

void thread_stop(void)
{
    stopping = true;
    uv_sem_post(&work);
    uv_thread_join(&thread);
    watch_close(&done);
}
