/* One thread beside the loop, for work that would hold it up. It takes jobs in order. */
#pragma once

#include "base/list.h"

/* All that `run` touches is the thread's, from thread_post() until `on_done` is called. */
struct thread_job {
    struct list link;
    void (*run)(void);
    void (*on_done)(void);
};

/* A process under a seccomp filter can start none, so this comes first. */
int thread_start(void);
void thread_post(struct thread_job *job);

/* Waits for the job that is under way. No `on_done` is called any more. */
void thread_stop(void);
