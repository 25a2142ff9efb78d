#include "worker/policies.h"

#include <assert.h>
#include <errno.h>
#include <sys/eventfd.h>

#include "ipc/policy_source.h"
#include "sys/log.h"
#include "sys/loop.h"
#include "worker/sandboxes.h"
#include "worker/worker.h"

/* It is the thread's from the post of `work` until the signal of `done`, and else the loop's. */
static struct job {
    struct message *request; /* NULL while there is no job */
    policy_user *use;
    struct policy_source source;
    struct buf grants;
    struct policy *base;   /* of `source`; NULL until it is found or compiled */
    struct policy *policy; /* with the grants */
    int error;
    struct buf cause;
} job;

static struct list files = {&files, &files};
static uv_thread_t thread;
static uv_sem_t started, work;
static struct watch done; /* an eventfd */
static atomic_bool stopping;

static void compile(void)
{
    if (!job.base)
        job.error = policy_compile(&job.base, &job.source, &job.cause);
    if (job.error)
        return;
    if (buf_size(&job.grants))
        job.error = policy_grant(&job.policy, job.base, &job.grants, &job.cause);
    else
        job.policy = policy_ref(job.base);
}

static void run_thread(void *unused)
{
    (void)unused;
    uv_sem_post(&started);
    for (uv_sem_wait(&work); !stopping; uv_sem_wait(&work)) {
        compile();
        (void)eventfd_write(done.fd, 1);
    }
}

static void clear_job(void)
{
    policy_unref(job.policy);
    policy_unref(job.base);
    policy_source_free(&job.source);
    buf_free(&job.grants);
    buf_free(&job.cause);
    job = (struct job){0};
}

static int finish_job(void)
{
    if (buf_size(&job.cause))
        log_msg("%s", buf_text(&job.cause));
    int error = job.error ? job.error : job.use(job.request, policy_ref(job.policy));
    clear_job();
    return error;
}

static void on_done(struct watch *watch)
{
    eventfd_t count;
    if (eventfd_read(watch->fd, &count) == 0)
        worker_complete(finish_job());
}

/* Sandboxes with the same files share a policy, and a grant is laid over the one in use. */
static void find_compiled(void)
{
    for (struct sandbox *each = NULL; !job.policy && (each = sandboxes_next(each));) {
        if (!policy_source_equal(policy_source(each->compiled), &job.source))
            continue;
        if (!job.base)
            job.base = policy_ref(policy_base(each->compiled));
        if (buf_size(&job.grants) == 0)
            job.policy = policy_ref(job.base);
        else if (policy_has_grants(each->compiled, &job.grants))
            job.policy = policy_ref(each->compiled);
    }
}

int policies_compile(struct message *request, policy_user *use)
{
    assert(!job.request);
    job = (struct job){request, .use = use};
    job.error = policy_source_read(&job.source, &job.grants, &files, &request->payload);
    if (!job.error)
        find_compiled();
    if (job.error || job.policy)
        return finish_job();
    uv_sem_post(&work);
    return -EINPROGRESS;
}

int policies_add_file(const struct buf *payload)
{
    return policy_file_receive(&files, payload);
}

void policies_forget_file(uint64_t id)
{
    policy_file_forget(&files, id);
}

int policies_start(void)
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

void policies_stop(void)
{
    stopping = true;
    uv_sem_post(&work);
    uv_thread_join(&thread);
    watch_close(&done);
    clear_job();
    for (struct list *node; (node = list_pop(&files));)
        policy_file_unref(CONTAINER_OF(node, struct policy_file, link));
}
