/* Messages on a Unix stream socket: between supervisor and worker, and on the control socket. */
#pragma once

#include "ipc/message.h"
#include "sys/loop.h"

/* The owner sets the first three members, and then opens it. A zeroed channel is closed. */
struct channel {
    /*
     * Takes the message. Returns false to read no more in this turn, as it must after closing the
     * channel. While it is NULL nothing is read, and the channel ends once its queue is sent.
     */
    bool (*on_message)(struct channel *channel, struct message *message);
    void (*on_end)(struct channel *channel); /* or it has failed; the owner closes it */
    bool refuses_payloads;

    struct watch watch;
    struct task turn;
    struct list queue;
    struct buf head; /* of the incoming message: its header and its body */
    struct message incoming;
};

/* Takes `fd`. */
int channel_open(struct channel *channel, int fd);
void channel_close(struct channel *channel);

/*
 * Queues a copy, with copies of the descriptors. A NULL body is -ENOMEM. It is sent after the tasks
 * that are already posted, unless the queue is flushed sooner.
 */
int channel_post(struct channel *channel, const struct message *message);

/* -ETIMEDOUT means that some of the queue is left. */
int channel_flush(struct channel *channel, int timeout_ms);

/* Writes and reads now, ahead of the channel's turn. */
void channel_pump(struct channel *channel);

/*
 * For commands, which have no loop. These block, and after a failure the stream is unusable. The
 * caller frees a message that it sent or received. -EPIPE means that the peer has gone.
 */
int channel_send(int fd, const struct message *message, int timeout_ms);
int channel_receive(int fd, struct message *message, int timeout_ms);
