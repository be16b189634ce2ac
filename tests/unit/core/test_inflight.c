/* The memory and the permits that entries take. */
#include "fixture.h"

static void open_segment(void)
{
    static struct segment segment;
    fixture_open(SHAPE_SINGLE, ORDER_NONE);
    segment = (struct segment){0};
    segment_add(&fixture.inflight, &segment, NULL, (struct segment_range){0});
    fixture.segment = &segment;
}

static void a_page_takes_memory_until_its_last_reference_goes(void **state)
{
    (void)state;
    open_segment();
    struct entry *entry = read_entry("");
    struct page *page = entry->page;
    size_t size = page->size;
    assert_int_equal(fixture.segment->bytes, size);
    page_ref(page);
    entry_remove(entry);
    assert_int_equal(fixture.segment->bytes, 0);
    assert_int_equal(fixture.inflight.bytes, size);
    page_unref(page);
    assert_int_equal(fixture.inflight.bytes, 0);
}

static void a_permit_is_released_once(void **state)
{
    (void)state;
    open_segment();
    struct entry *entry = read_entry("");
    entry_release_permit(entry);
    entry_remove(entry);
    assert_int_equal(inflight_take_released(&fixture.inflight), 1);
    assert_int_equal(inflight_take_released(&fixture.inflight), 0);
}

static void the_recount_names_a_counter_that_is_wrong(void **state)
{
    (void)state;
    open_segment();
    struct entry *entry = queue_entry("");
    entry->permit = false;
    assert_string_equal(inflight_check(&fixture.inflight), "a segment's permits");
    assert_string_equal(scheduler_check(fixture.scheduler, NULL), "the scheduler's counts");
    entry->permit = true;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_page_takes_memory_until_its_last_reference_goes),
        FIXTURE_TEST(a_permit_is_released_once),
        FIXTURE_TEST(the_recount_names_a_counter_that_is_wrong),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
