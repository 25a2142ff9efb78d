#include "worker/http/body_queue.h"

#include "sys/thread.h"

#define COPY_STEP_BYTES (256 * KIB)

static struct list waiting = {&waiting, &waiting};

/* The thread has copies, since the exchange may end meanwhile. */
static struct turn {
    enum {
        TURN_FREE,
        TURN_COPYING,
        TURN_READING,
        TURN_READ
    } state;
    struct exchange *exchange; /* NULL once it has left */
    uint32_t sandbox_id;
    enum body_kind kind;
    struct http_head head;
    struct buf bytes;
    struct body body;
    const char *fault;
} turn;

static struct exchange *exchange_of(struct list *node)
{
    return CONTAINER_OF(node, struct exchange, body_link);
}

void body_queue_close(void)
{
    http_head_free(&turn.head);
    buf_free(&turn.bytes);
    body_free(&turn.body);
}

/* The next turn goes to the oldest of another sandbox, if there is one. */
static void pass_turn(void)
{
    struct list *node = waiting.next;
    while (node != &waiting && exchange_of(node)->session->conn->sandbox->id == turn.sandbox_id)
        node = node->next;
    node = node == &waiting ? waiting.next : node;
    body_queue_close();
    turn = (struct turn){0};
    if (node == &waiting)
        return;
    list_remove(node);
    turn.state = TURN_COPYING;
    turn.exchange = exchange_of(node);
    turn.sandbox_id = turn.exchange->session->conn->sandbox->id;
    session_wake(turn.exchange->session);
}

static void read_body(void)
{
    turn.fault = turn.bytes.failed || turn.head.target.failed || turn.head.fields.failed
                     ? BODY_NO_MEMORY
                     : body_read(&turn.body, turn.kind, &turn.head,
                                 reader_make(buf_data(&turn.bytes), buf_size(&turn.bytes)), true);
}

static void on_read(void)
{
    turn.state = TURN_READ;
    if (turn.exchange)
        session_wake(turn.exchange->session);
    else
        pass_turn();
}

static void start_reading(const struct http_head *head, enum body_kind kind)
{
    static struct thread_job job = {.run = read_body, .on_done = on_read};
    http_head_free(&turn.head);
    body_free(&turn.body);
    turn.head = *head;
    turn.head.target = turn.head.phrase = turn.head.fields = (struct buf){0};
    buf_append(&turn.head.target, buf_data(&head->target), buf_size(&head->target));
    buf_append(&turn.head.fields, buf_data(&head->fields), buf_size(&head->fields));
    turn.kind = kind;
    turn.state = TURN_READING;
    thread_post(&job);
}

bool body_queue_read(struct exchange *exchange, enum body_kind kind, struct buf *bytes,
                     const char **fault)
{
    if (turn.exchange != exchange && !list_linked(&exchange->body_link))
        list_append(&waiting, &exchange->body_link);
    if (turn.state == TURN_FREE)
        pass_turn();
    if (turn.exchange != exchange || turn.state == TURN_READING)
        return false;
    if (turn.state == TURN_COPYING && !whole_body_copy(exchange, &turn.bytes, COPY_STEP_BYTES)) {
        session_wake(exchange->session);
        return false;
    }
    /* A new policy may want it read as another kind. */
    if (turn.state == TURN_COPYING || turn.kind != kind) {
        start_reading(&exchange->request.head, kind);
        return false;
    }
    exchange->body = turn.body;
    *bytes = turn.bytes;
    *fault = turn.fault;
    turn.body = (struct body){0};
    turn.bytes = (struct buf){0};
    pass_turn();
    return true;
}

void body_queue_leave(struct exchange *exchange)
{
    list_remove(&exchange->body_link);
    if (turn.exchange != exchange)
        return;
    turn.exchange = NULL;
    if (turn.state != TURN_READING)
        pass_turn();
}
