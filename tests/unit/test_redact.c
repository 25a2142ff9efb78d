#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>

#include <cmocka.h>

#include "wire/redact.h"

#define SECRET "sk-sk/4f+9a=%41 \"z"

static const char *const spellings[] = {
    SECRET,
    "sk-sk%2F4f%2b9a%3D%2541%20%22z",
    "sk-sk%252F4f%252B9a%253D%252541+%2522z",
    "%73%6b%2d%73%6b/4f+9a=%2541 \"%7A",
    "sk-sk\\/4f\\u002B9a\\u003d\\u002541 \\\"z",
    "\\u0073k-sk\\\\\\/4f\\\\u002b9a\\x3d\\x2541 \"z",
    "sk-sk&#x2F;4f&#43;9a&#x003d;&#37;41 &quot;z",
};

/* Feeds `text` in three pieces. */
static void assert_blanked(const char *text, size_t first, size_t second, enum release how,
                           const char *expected)
{
    struct redactor redactor = {0};
    struct buf out = {0};
    redactor_add(&redactor, SECRET);
    redactor_add(&redactor, "other-secret");
    redactor_add(&redactor, "other-secret-longer");
    const size_t cuts[] = {0, first, second, strlen(text)};
    for (size_t i = 0; i < 3; i++) {
        redactor_feed(&redactor, text + cuts[i], cuts[i + 1] - cuts[i]);
        redactor_release(&redactor, i == 2 ? RELEASE_ALL : how, &out);
    }
    assert_string_equal(buf_text(&out), expected);
    buf_free(&out);
    redactor_free(&redactor);
}

static void assert_blanked_at_every_split(const char *text, const char *expected)
{
    for (size_t first = 0; first <= strlen(text); first++) {
        for (size_t second = first; second <= strlen(text); second++) {
            assert_blanked(text, first, second, RELEASE_WORDS, expected);
            assert_blanked(text, first, second, RELEASE_SETTLED, expected);
        }
    }
}

static void each_spelling_is_blanked_wherever_it_is_split(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        char text[256], expected[256], stars[64] = "";
        memset(stars, '*', strlen(spellings[i]));
        snprintf(text, sizeof text, "%%\\&sk-%s%s sk-sk", spellings[i], spellings[i]);
        snprintf(expected, sizeof expected, "%%\\&sk-%s%s sk-sk", stars, stars);
        assert_blanked_at_every_split(text, expected);
    }
    assert_blanked_at_every_split("other-secret-longer other-secret-long",
                                  "******************* ************-long");
}

static void a_near_miss_is_left_alone(void **state)
{
    (void)state;
    const char *text = "other-secre other%2secret other\\u012dsecret other&#45secret other-s%6";
    assert_blanked_at_every_split(text, text);
}

static size_t held_back(const char *text, enum release how)
{
    struct redactor redactor = {0};
    struct buf out = {0};
    redactor_add(&redactor, "sk-secret");
    redactor_feed(&redactor, text, strlen(text));
    redactor_release(&redactor, how, &out);
    size_t held = strlen(text) - buf_size(&out);
    buf_free(&out);
    redactor_free(&redactor);
    return held;
}

static void what_is_held_back_does_not_tell_a_good_guess_from_a_bad_one(void **state)
{
    (void)state;
    assert_int_equal(held_back("data: sk-sec\n\n", RELEASE_WORDS), 0);
    assert_int_equal(held_back("data: sk-sec", RELEASE_WORDS), 6);
    assert_int_equal(held_back("data: sk-sex", RELEASE_WORDS), 6);
    assert_int_equal(held_back("data: sk-sec", RELEASE_SETTLED), 6);
    assert_int_equal(held_back("data: sk-sex", RELEASE_SETTLED), 0);
}

/* The payloads of short WebSocket frames, with '|' after each message and a ping's in brackets. */
static void describe_frames(struct buf *text, const struct buf *frames)
{
    bool in_message = false;
    for (const uint8_t *at = buf_data(frames); at < buf_data(frames) + buf_size(frames);
         at += 2 + at[1]) {
        if (at[0] == 0x89) {
            assert_memory_equal(at + 1, "\11*********", 10);
            continue;
        }
        assert_int_equal(at[0] & 0x7f, !in_message);
        in_message = !(at[0] & 0x80);
        buf_append(text, at + 2, at[1]);
        buf_append(text, "|", !in_message);
    }
}

static void pass_frames(enum framing framing, const char *data, size_t size, size_t cut,
                        struct buf *out)
{
    struct redactor redactor = {0};
    struct frames frames = {.framing = framing};
    struct buf in = {0};
    redactor_add(&redactor, "sk-secret");
    buf_append(&in, data, cut);
    assert_null(redact_frames(&frames, &redactor, &in, out));
    buf_append(&in, data + cut, size - cut);
    assert_null(redact_frames(&frames, &redactor, &in, out));
    assert_int_equal(buf_size(&in), 0);
    redactor_free(&redactor);
}

static void frames_hide_no_secret_and_a_whole_message_is_not_held(void **state)
{
    (void)state;
    static const char websocket[] = "\1\6a sk-s\211\11sk-secret\0\2ec\200\5ret b\201\2sk";
    static const char grpc[] = "\0\0\0\0\11sk-secret\0\0\0\0\0\0\0\0\0\2sk";
    for (size_t cut = 0; cut < sizeof websocket; cut++) {
        struct buf out = {0}, text = {0};
        pass_frames(FRAMING_WEBSOCKET, websocket, sizeof websocket - 1, cut, &out);
        describe_frames(&text, &out);
        assert_string_equal(buf_text(&text), "a ********* b|sk|");
        buf_free(&out);
        buf_free(&text);
    }
    for (size_t cut = 0; cut < sizeof grpc; cut++) {
        struct buf out = {0};
        pass_frames(FRAMING_GRPC, grpc, sizeof grpc - 1, cut, &out);
        assert_int_equal(buf_size(&out), sizeof grpc - 1);
        assert_memory_equal(buf_data(&out), "\0\0\0\0\11*********\0\0\0\0\0\0\0\0\0\2sk",
                            sizeof grpc - 1);
        buf_free(&out);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_spelling_is_blanked_wherever_it_is_split),
        cmocka_unit_test(a_near_miss_is_left_alone),
        cmocka_unit_test(what_is_held_back_does_not_tell_a_good_guess_from_a_bad_one),
        cmocka_unit_test(frames_hide_no_secret_and_a_whole_message_is_not_held),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
