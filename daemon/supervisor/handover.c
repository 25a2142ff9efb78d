#include "supervisor/handover.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "supervisor/worker_sync.h"
#include "sys/log.h"

enum {
    KEY_SIZE = SANDBOX_NAME_SIZE + 16
};

/*
 *   fds        {NAME: [descriptor...]}, where a sandbox's NAME is its key
 *   sandboxes  {key: {id, slot, killed, ifindex, families, tcp, udp, relay}}; the last three are
 * ports workers    [{slot, pid, marker, seq, until_ms, id_limit}], each with the NAME "/worker@PID"
 */
static json_t *inherited;

static json_int_t number_in(const json_t *object, const char *name)
{
    return json_integer_value(json_object_get(object, name));
}

static const char *key_of(char key[KEY_SIZE], const char *name, uint32_t number)
{
    (void)snprintf(key, KEY_SIZE, "%s@%u", name, number);
    return key;
}

/* A pod may have had another gate under the same name. */
static const char *sandbox_key(char key[KEY_SIZE], const struct sandbox_entry *sandbox)
{
    struct stat gate;
    bool has_gate = sandbox->gate && fstat(sandbox->gate->network, &gate) == 0;
    return key_of(key, sandbox->name, has_gate ? (uint32_t)gate.st_ino : sandbox->instance);
}

static void put_all(json_t *state, const char *name, const int *fds, size_t count)
{
    json_t *all = json_object_get(state, "fds");
    if (!json_object_get(all, name))
        json_object_set_new(all, name, json_array());
    for (size_t i = 0; i < count; i++)
        json_array_append_new(json_object_get(all, name), json_integer(fds[i]));
}

void handover_put(json_t *state, const char *name, int fd)
{
    put_all(state, name, &fd, 1);
}

static void put_sandbox(json_t *state, const struct sandbox_entry *sandbox)
{
    const struct listeners *listeners = &sandbox->listeners;
    char key[KEY_SIZE];
    sandbox_key(key, sandbox);
    put_all(state, key, listeners->tcp, listeners->count);
    put_all(state, key, listeners->udp, listeners->count);
    put_all(state, key, listeners->relay, listeners_relay_count(listeners));
    if (sandbox->gate)
        handover_put(state, key, sandbox->gate->nflog);
    bool has_shared_rules = listeners->count && !sandbox->gate;
    json_object_set_new(json_object_get(state, "sandboxes"), key,
                        json_pack("{sI si sb sI si si si si}", "id", (json_int_t)sandbox->id,
                                  "slot", sandbox->worker->slot, "killed", sandbox->killed,
                                  "ifindex", (json_int_t)(has_shared_rules ? sandbox->ifindex : 0),
                                  "families", (int)listeners->count, "tcp", listeners->tcp_port,
                                  "udp", listeners->udp_port, "relay", listeners->relay_port));
}

static void put_worker(json_t *state, const struct worker_process *worker, uint64_t drain_ms)
{
    char key[KEY_SIZE];
    bool drains = worker->drains_until_ms != 0;
    handover_put(state, key_of(key, "/worker", (uint32_t)worker->pid), worker->channel.watch.fd);
    json_array_append_new(
        json_object_get(state, "workers"),
        json_pack("{si si si sI sI sI}", "slot", worker->slot, "pid", worker->pid, "marker",
                  worker->marker, "seq", worker->last_seq, "until_ms",
                  (json_int_t)(drains ? worker->drains_until_ms : loop_now_ms() + drain_ms),
                  "id_limit",
                  (json_int_t)(drains ? worker->id_limit : worker->supervisor->next_sandbox_id)));
}

json_t *handover_describe(struct supervisor *supervisor, uint64_t drain_ms)
{
    const struct worker_pool *pool = &supervisor->workers;
    json_t *state =
        json_pack("{s{} s{} s[] so sb si sI sI}", "fds", "sandboxes", "workers", "grants",
                  grants_export(supervisor), "killed", supervisor->killed, "slots", pool->count,
                  "next_sandbox_id", (json_int_t)supervisor->next_sandbox_id, "last_file_id",
                  (json_int_t)*policies_last_file_id());
    for (unsigned slot = 0; slot < pool->count && pool->nflogs[slot]; slot++)
        handover_put(state, "nflog", pool->nflogs[slot]);
    sandbox_each (sandbox, supervisor)
        put_sandbox(state, sandbox);
    worker_each (worker, supervisor, NULL)
        if (worker->state == WORKER_RUNNING)
            put_worker(state, worker, drain_ms);
    return state;
}

void handover_keep_open(const json_t *state, bool keep)
{
    size_t i;
    const char *name;
    json_t *fds, *fd;
    json_object_foreach (json_object_get(state, "fds"), name, fds)
        json_array_foreach (fds, i, fd)
            fcntl((int)json_integer_value(fd), F_SETFD, keep ? 0 : FD_CLOEXEC);
}

int handover_open(struct supervisor *supervisor, int fd)
{
    inherited = json_loadfd(fd, 0, NULL);
    close(fd);
    json_int_t slots = number_in(inherited, "slots");
    if (slots < 1 || slots > WORKERS_MAX || workers_grow(supervisor, (unsigned)slots)) {
        log_msg("cannot read what the earlier daemon handed over");
        return -EIO;
    }
    handover_keep_open(inherited, false);
    supervisor->workers.is_taking_over = true;
    supervisor->killed = json_is_true(json_object_get(inherited, "killed"));
    supervisor->next_sandbox_id = (uint32_t)number_in(inherited, "next_sandbox_id");
    *policies_last_file_id() = (uint64_t)number_in(inherited, "last_file_id");
    return 0;
}

int handover_take(const char *name)
{
    json_t *fds = json_object_get(json_object_get(inherited, "fds"), name);
    int fd = json_array_size(fds) ? (int)json_integer_value(json_array_get(fds, 0)) : -ENOENT;
    json_array_remove(fds, 0);
    return fd;
}

static void take_all(const char *name, int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        fds[i] = handover_take(name);
}

static json_t *find(const struct sandbox_entry *sandbox, char key[KEY_SIZE])
{
    return json_object_get(json_object_get(inherited, "sandboxes"), sandbox_key(key, sandbox));
}

bool handover_recall(struct sandbox_entry *sandbox)
{
    char key[KEY_SIZE];
    json_t *earlier = find(sandbox, key);
    /* One that has gone and come again is another. */
    if (!earlier || json_object_get(earlier, "recalled"))
        return false;
    json_object_set_new(earlier, "recalled", json_true());
    sandbox->id = (uint32_t)number_in(earlier, "id");
    sandbox->killed = json_is_true(json_object_get(earlier, "killed"));
    sandbox->worker = sandbox->supervisor->workers.slots[number_in(earlier, "slot")];
    return true;
}

bool handover_claim(struct sandbox_entry *sandbox, int *nflog)
{
    char key[KEY_SIZE];
    json_t *earlier = find(sandbox, key);
    if (number_in(earlier, "id") != sandbox->id || number_in(earlier, "families") == 0)
        return false;
    struct listeners *listeners = &sandbox->listeners;
    *listeners = (struct listeners){.count = (size_t)number_in(earlier, "families"),
                                    .tcp_port = (uint16_t)number_in(earlier, "tcp"),
                                    .udp_port = (uint16_t)number_in(earlier, "udp"),
                                    .relay_port = (uint16_t)number_in(earlier, "relay")};
    json_object_del(earlier, "families");
    take_all(key, listeners->tcp, listeners->count);
    take_all(key, listeners->udp, listeners->count);
    take_all(key, listeners->relay, listeners_relay_count(listeners));
    if (nflog)
        *nflog = handover_take(key);
    return true;
}

static void on_draining(void *awaited, int error, struct message *reply)
{
    (void)error, (void)reply;
    --*(size_t *)awaited;
}

void handover_start_draining(struct supervisor *supervisor, struct identity identity)
{
    supervisor->workers.identity = identity;
    size_t i, awaited = 0;
    const json_t *each;
    json_array_foreach (json_object_get(inherited, "workers"), i, each) {
        char key[KEY_SIZE];
        struct worker_process *worker =
            worker_process_new(supervisor, (unsigned)number_in(each, "slot"));
        if (!worker)
            continue; /* it stops when its channel is closed */
        worker->pid = (pid_t)number_in(each, "pid");
        worker->marker = (pid_t)number_in(each, "marker");
        worker->last_seq = number_in(each, "seq");
        worker->drains_until_ms = (uint64_t)number_in(each, "until_ms");
        worker->id_limit = (uint32_t)number_in(each, "id_limit");
        list_append(&supervisor->workers.all, &worker->link);
        (void)worker_process_adopt(worker,
                                   handover_take(key_of(key, "/worker", (uint32_t)worker->pid)));
        awaited++;
        worker_process_send(worker, (struct worker_request){WORKER_DRAIN, .on_reply = on_draining,
                                                            .context = &awaited});
    }
    while (awaited)
        uv_run(uv_default_loop(), UV_RUN_ONCE);
    grants_import(supervisor, json_object_get(inherited, "grants"));
}

static const struct sandbox_entry *numbered(const struct supervisor *supervisor, json_int_t id)
{
    sandbox_each (sandbox, supervisor)
        if (sandbox->id == id)
            return sandbox;
    return NULL;
}

void handover_finish(struct supervisor *supervisor,
                     void (*on_lost)(const struct sandbox_entry *sandbox))
{
    supervisor->workers.is_taking_over = false;
    const char *name;
    json_t *each;
    json_object_foreach (json_object_get(inherited, "sandboxes"), name, each) {
        struct sandbox_entry lost = {.supervisor = supervisor,
                                     .worker = supervisor->workers.slots[number_in(each, "slot")],
                                     .id = (uint32_t)number_in(each, "id"),
                                     .ifindex = (uint32_t)number_in(each, "ifindex")};
        const struct sandbox_entry *again = numbered(supervisor, lost.id);
        if (again && again->listeners.count)
            continue;
        if (!again)
            grants_drop(supervisor, &lost);
        on_lost(&lost);
        worker_sync_removal(&lost);
    }
    worker_each (worker, supervisor, NULL)
        if (worker->drains_until_ms)
            worker_sync_drainer(worker);
    json_object_foreach (json_object_get(inherited, "fds"), name, each)
        for (int fd; (fd = handover_take(name)) >= 0;)
            close(fd);
    json_decref(inherited);
    inherited = NULL;
}
