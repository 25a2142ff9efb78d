#include "worker/policies.h"

#include <assert.h>
#include <errno.h>

#include "ipc/policy_source.h"
#include "sys/log.h"
#include "sys/thread.h"
#include "worker/sandboxes.h"
#include "worker/worker.h"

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

static void on_compiled(void)
{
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
    static struct thread_job compiling = {.run = compile, .on_done = on_compiled};
    thread_post(&compiling);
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

void policies_close(void)
{
    clear_job();
    for (struct list *node; (node = list_pop(&files));)
        policy_file_unref(CONTAINER_OF(node, struct policy_file, link));
}
