/* The stages between a file's bytes and its lines. */
#include <archive.h>
#include <archive_entry.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "source/file/decoder.h"

/* False if the decoder found a fault. */
static bool decode(weir_bytes bytes, enum format format, struct buffer *out)
{
    struct input input = {.fd = memfd_create("input", MFD_CLOEXEC)};
    assert_int_equal(write(input.fd, bytes.data, bytes.size), bytes.size);
    struct decoder decoder = {
        .options = {format, .csv = {.trust_header = true, .max_row_size = MIB}}};
    weir_status status = WEIR_OK;
    buffer_clear(out);
    while (status == WEIR_OK && !decoder.drained) {
        status = decoder_read(&decoder, &input, 0, out);
    }
    assert_true(status == WEIR_OK || decoder.fault.status == WEIR_INVALID);
    decoder_restart(&decoder);
    close(input.fd);
    return status == WEIR_OK;
}

static void append_compressed(struct buffer *out, const char *packing, weir_bytes text)
{
    struct archive *archive = archive_write_new();
    struct archive_entry *entry = archive_entry_new();
    size_t size;
    archive_entry_set_filetype(entry, AE_IFREG);
    assert_int_equal(archive_write_add_filter_by_name(archive, packing), ARCHIVE_OK);
    archive_write_set_options(archive, "compression-level=1");
    archive_write_set_format_raw(archive);
    archive_write_set_bytes_in_last_block(archive, 1);
    archive_write_open_memory(archive, buffer_reserve(out, KIB), KIB, &size);
    archive_write_header(archive, entry);
    archive_write_data(archive, text.data, text.size);
    assert_int_equal(archive_write_free(archive), ARCHIVE_OK);
    archive_entry_free(entry);
    buffer_advance(out, size);
}

static void compressed_text_that_is_cut_anywhere_or_has_a_tail_is_a_fault(void **state)
{
    (void)state;
    static const char *const names[] = {"gzip", "zstd", "xz", "bzip2"};
    const size_t longest_signature = 7;
    struct buffer text = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct buffer packed = {0};
        append_compressed(&packed, names[i], bytes_of("one\n"));
        size_t first = packed.size;
        append_compressed(&packed, names[i], bytes_of("two\n"));
        assert_true(decode(buffer_bytes(&packed), FORMAT_LINES, &text));
        assert_string_equal(text.data, "one\ntwo\n");
        for (size_t size = longest_signature; size < packed.size; size++) {
            if (decode((weir_bytes){packed.data, size}, FORMAT_LINES, &text) != (size == first)) {
                fail_msg("%s, cut after %zu of %zu bytes", names[i], size, packed.size);
            }
        }
        buffer_add_text(&packed, "a line that was appended as it is\n");
        assert_false(decode(buffer_bytes(&packed), FORMAT_LINES, &text));
        buffer_free(&packed);
    }
    buffer_free(&text);
}

static void an_array_that_is_cut_anywhere_is_a_fault_and_gives_only_whole_items(void **state)
{
    (void)state;
    weir_bytes array = bytes_of("[{\"a\": [1, \"]\\\"\"]}, 12, \"x\"]");
    const char *lines = "{\"a\":[1,\"]\\\"\"]}\n12\n\"x\"\n";
    struct buffer text = {0};
    for (size_t size = 1; size <= array.size; size++) {
        assert_int_equal(decode((weir_bytes){array.data, size}, FORMAT_JSON, &text),
                         size == array.size);
        assert_memory_equal(buffer_bytes(&text).data, lines, text.size);
    }
    assert_string_equal(text.data, lines);
    buffer_free(&text);
}

/* Stored positions and ids hold hashes of these lines. */
static void what_a_csv_becomes_never_changes(void **state)
{
    (void)state;
    struct buffer text = {0};
    assert_true(decode(bytes_of("a,b,a,\n\"\t\"\"\\/\r\n\",\xC3\xA9,,x\n1\n\"2\"x,,,\n"),
                       FORMAT_CSV, &text));
    assert_string_equal(text.data,
                        "\n{\"a\":\"\\u0009\\\"\\\\/\\u000d\\n\",\"b\":\"\xC3\xA9\","
                        "\"a_2\":\"\",\"column4\":\"x\"}\n\nR 1 4 MQ==\nQ 0 4 IjIieCwsLA==\n");
    buffer_free(&text);
}

static void a_quote_that_stays_open_is_refused_at_the_limit(void **state)
{
    (void)state;
    struct buffer csv = {0};
    struct buffer text = {0};
    buffer_add_text(&csv, "a,b\n1,2\n3,\"");
    while (csv.size < 2 * MIB) {
        buffer_add_text(&csv, "4,what would have been a row\n");
    }
    buffer_add_text(&csv, "\"\n");
    assert_false(decode(buffer_bytes(&csv), FORMAT_CSV, &text));
    assert_string_equal(text.data, "\n{\"a\":\"1\",\"b\":\"2\"}\n");
    buffer_free(&csv);
    buffer_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(compressed_text_that_is_cut_anywhere_or_has_a_tail_is_a_fault),
        cmocka_unit_test(an_array_that_is_cut_anywhere_is_a_fault_and_gives_only_whole_items),
        cmocka_unit_test(what_a_csv_becomes_never_changes),
        cmocka_unit_test(a_quote_that_stays_open_is_refused_at_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
