#include "wire/hello.h"

#include <string.h>
#include <sys/param.h>

#include "wire/addr.h"

enum {
    RECORD_MAX = 16384,
    ALERT_RECORD_SIZE = TLS_RECORD_HEADER_SIZE + 2,
    CLIENT_HELLO = 1,
    SERVER_HELLO = 2,
    RANDOM_OFFSET = TLS_RECORD_HEADER_SIZE + 4 + 2,
    RANDOM_SIZE = 32,
    SESSION_ID_MAX = 32,
    EXTENSION_SERVER_NAME = 0,
    EXTENSION_ALPN = 16,
    EXTENSION_ECH = 0xfe0d,
    EXTENSION_ESNI = 0xffce, /* ECH's forerunner */
    HOST_NAME = 0,
};

static const char too_large[] = "the ClientHello is over 64 KiB";

/* RFC 6066 forbids an address in the SNI, but some clients send one. It counts as no name. */
static bool is_address(struct reader text)
{
    char copy[ADDR_TEXT_SIZE] = "";
    struct addr address;
    if (text.size >= sizeof copy || memchr(text.data, '\0', text.size))
        return false;
    memcpy(copy, text.data, text.size);
    return addr_parse(&address, copy) == 0;
}

/* Servers differ in which of several names they take, so there must be exactly one. */
static const char *read_server_name(struct hello *hello, struct reader extension)
{
    struct reader names = reader_vector(&extension, 2);
    uint32_t type = reader_uint(&names, 1);
    struct reader name = reader_vector(&names, 2);
    if (!reader_finished(&extension) || !reader_finished(&names) || type != HOST_NAME)
        return "the SNI does not hold exactly one name";
    if (name_canonical(hello->name, name.data, name.size) < 0 && !is_address(name))
        return "the SNI is not a host name";
    return NULL;
}

/* RFC 7301, section 3.1. No verdict depends on it, so a faulty list is left to the origin. */
static bool lists_http(struct reader extension)
{
    struct reader names = reader_vector(&extension, 2);
    while (names.size > 0 && !names.failed) {
        struct reader name = reader_vector(&names, 1);
        if ((name.size == strlen("h2") && memcmp(name.data, "h2", name.size) == 0) ||
            (name.size == strlen("http/1.1") && memcmp(name.data, "http/1.", name.size - 1) == 0))
            return true;
    }
    return false;
}

static const char *read_extensions(struct hello *hello, struct reader extensions)
{
    bool named = false;
    while (extensions.size > 0) {
        uint32_t type = reader_uint(&extensions, 2);
        struct reader extension = reader_vector(&extensions, 2);
        if (extensions.failed)
            return "an extension overruns the ClientHello";
        hello->ech |= type == EXTENSION_ECH || type == EXTENSION_ESNI;
        hello->offers_http |= type == EXTENSION_ALPN && lists_http(extension);
        if (type != EXTENSION_SERVER_NAME)
            continue;
        const char *fault = named ? "the SNI is repeated" : read_server_name(hello, extension);
        if (fault)
            return fault;
        named = true;
    }
    return NULL;
}

static const char *read_message(struct hello *hello, struct reader message)
{
    reader_take(&message, sizeof hello->message_header + 2 + RANDOM_SIZE);
    struct reader session = reader_vector(&message, 1);
    struct reader suites = reader_vector(&message, 2);
    struct reader compressions = reader_vector(&message, 1);
    /* Before TLS 1.3 the extensions are optional. */
    struct reader extensions = message.size > 0 ? reader_vector(&message, 2) : message;
    if (!reader_finished(&message) || session.size > SESSION_ID_MAX || suites.size == 0 ||
        suites.size % 2 != 0 || compressions.size == 0)
        return "the ClientHello's lengths do not add up";
    return read_extensions(hello, extensions);
}

/* Joins the fragments, which hello_read() has checked, and reads the message. */
static const char *read_records(struct hello *hello, struct reader records)
{
    uint8_t message[HELLO_MAX_BYTES];
    size_t size = 0;
    while (records.size > 0) {
        reader_take(&records, 3);
        struct reader fragment = reader_vector(&records, 2);
        memcpy(message + size, fragment.data, fragment.size);
        size += fragment.size;
    }
    return read_message(hello, reader_make(message, size));
}

static enum wire_status refuse(struct hello *hello, const char *fault)
{
    hello->fault = fault;
    hello->name[0] = '\0';
    return WIRE_INVALID;
}

/* Counts the payload of one whole record, and says whether the message is now complete. */
static enum wire_status add_fragment(struct hello *hello, struct reader fragment)
{
    const size_t header_size = sizeof hello->message_header;
    for (size_t i = 0; i < fragment.size && hello->message_size + i < header_size; i++)
        hello->message_header[hello->message_size + i] = fragment.data[i];
    hello->message_size += fragment.size;
    hello->size += TLS_RECORD_HEADER_SIZE + fragment.size;
    if (hello->message_size < header_size)
        return WIRE_MORE;

    struct reader header = reader_make(hello->message_header, header_size);
    if (reader_uint(&header, 1) != CLIENT_HELLO)
        return refuse(hello, "the handshake does not start with a ClientHello");
    size_t wanted = header_size + reader_uint(&header, 3);
    if (wanted > HELLO_MAX_BYTES)
        return refuse(hello, too_large);
    if (hello->message_size > wanted)
        return refuse(hello, "another message shares the ClientHello's record");
    return hello->message_size == wanted ? WIRE_DONE : WIRE_MORE;
}

enum wire_status hello_read(struct hello *hello, const uint8_t *data, size_t size)
{
    struct reader input = reader_make(data, size);
    reader_take(&input, hello->size);
    enum wire_status status = WIRE_MORE;
    while (status == WIRE_MORE) {
        uint32_t type = reader_uint(&input, 1);
        uint32_t major_version = reader_uint(&input, 2) >> 8;
        uint32_t length = reader_uint(&input, 2);
        if (input.failed)
            return WIRE_MORE;
        if (type != TLS_HANDSHAKE || major_version != 3 || length == 0 || length > RECORD_MAX)
            return refuse(hello, "a record of the ClientHello is not a valid handshake record");
        if (hello->size + TLS_RECORD_HEADER_SIZE + length > HELLO_MAX_BYTES)
            return refuse(hello, too_large);
        struct reader fragment = reader_take(&input, length);
        if (input.failed)
            return WIRE_MORE;
        status = add_fragment(hello, fragment);
    }
    if (status == WIRE_INVALID)
        return status;
    const char *fault = read_records(hello, reader_make(data, hello->size));
    return fault ? refuse(hello, fault) : WIRE_DONE;
}

/* The `random` that marks a ServerHello as a HelloRetryRequest (RFC 8446, 4.1.3). */
static const uint8_t retry_random[] = {
    0xcf, 0x21, 0xad, 0x74, 0xe5, 0x9a, 0x61, 0x11, 0xbe, 0x1d, 0x8c, 0x02, 0x1e, 0x65, 0xb8, 0x91,
    0xc2, 0xa2, 0x11, 0x16, 0x7a, 0xbb, 0x8c, 0x5e, 0x07, 0x9e, 0x09, 0xe2, 0xc8, 0xa8, 0x33, 0x9c,
};

/* A client cannot make the server split these bytes: no record limit is below 64 (RFC 8449). */
static bool matches_retry_request(size_t offset, uint8_t byte)
{
    if (offset == 0)
        return byte == TLS_HANDSHAKE;
    if (offset == TLS_RECORD_HEADER_SIZE)
        return byte == SERVER_HELLO;
    return offset < RANDOM_OFFSET || byte == retry_random[offset - RANDOM_OFFSET];
}

void hello_retry_scan_server(struct hello_retry *retry, const uint8_t *data, size_t size)
{
    const size_t random_end = RANDOM_OFFSET + sizeof retry_random;
    for (size_t i = 0; i < size && !retry->done && retry->server_size < random_end; i++) {
        /* A server that does not know the name may warn of that before its hello. */
        if (retry->server_size == 0 && retry->alert_left == 0 && data[i] == TLS_ALERT)
            retry->alert_left = ALERT_RECORD_SIZE;
        if (retry->alert_left > 0)
            retry->alert_left--;
        else
            retry->done = !matches_retry_request(retry->server_size++, data[i]);
    }
}

enum wire_status hello_retry_scan_client(struct hello_retry *retry, const uint8_t *data,
                                         size_t size, size_t *passable)
{
    struct reader input = reader_make(data, size);
    while (!retry->done) {
        retry->record_left -= reader_take(&input, MIN(retry->record_left, input.size)).size;
        *passable = size - input.size;

        struct reader header = input;
        uint32_t type = reader_uint(&header, 1);
        if (header.failed)
            return WIRE_MORE;
        if (type == TLS_HANDSHAKE) {
            enum wire_status status = hello_read(&retry->hello, input.data, input.size);
            retry->done = status == WIRE_DONE;
            if (retry->done)
                *passable = size;
            return status;
        }
        /* A TLS server gives up at a record of unknown type, and so reads no hello behind it. */
        retry->done = type < TLS_CHANGE_CIPHER_SPEC || type > TLS_HEARTBEAT;
        reader_take(&header, 2);
        uint32_t length = reader_uint(&header, 2);
        if (header.failed && !retry->done)
            return WIRE_MORE;
        retry->record_left = TLS_RECORD_HEADER_SIZE + length;
    }
    *passable = size;
    return WIRE_MORE;
}
