/* Signatures, profiles, endpoints, credentials and faults. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "client/aws/config.h"
#include "client/aws/fault.h"
#include "client/aws/sigv4.h"

#define JANUARY_2 1767323045 /* 2026-01-02T03:04:05Z */
#define ONE_DAY 86400

static struct aws_config config;
static weir_error error;

static int start_afresh(void **state)
{
    (void)state;
    aws_config_free(&config);
    config = (struct aws_config){.profile = "default"};
    return clearenv();
}

static weir_status parse(const char *text)
{
    return aws_profiles_parse(&config.profiles, &config.arena, "config", bytes_of(text), &error);
}

static void assert_value(const char *profile, const char *key, const char *expected)
{
    const char *value = aws_profile_value(&config.profiles, profile, key);
    assert_string_equal(value ? value : "(none)", expected ? expected : "(none)");
}

/* The hex that ends the Authorization header. Valid until the next call. */
static const char *signature(struct aws_signer *signer, const char *secret, const char *token,
                             int64_t now)
{
    static char hex[65];
    struct url url;
    assert_int_equal(
        url_parse_http(&url, &config.arena, "https://sqs.us-east-1.amazonaws.com:443", NULL),
        WEIR_OK);
    struct aws_credentials credentials = {.id = "AKIDTEST", .secret = secret, .token = token};
    struct aws_request request = {
        &url, "application/x-amz-json-1.0", "AmazonSQS.ReceiveMessage",
        bytes_of("{\"QueueUrl\":\"https://sqs.us-east-1.amazonaws.com/123456789012/q\","
                 "\"MaxNumberOfMessages\":10}")};
    struct http_request out = {0};
    aws_sign(signer, &credentials, &request, now, &out);
    assert_false(out.headers.failed);
    memcpy(hex, out.headers.data + out.headers.size - sizeof hex, sizeof hex);
    buffer_free(&out.headers);
    return hex;
}

static void signatures_match_botocore_whatever_key_was_cached(void **state)
{
    (void)state;
    const char *plain = "210d95aa9d87edbb4fba37d40e6c365d540bf39d3ed530e42d4c80f16b82c5ba";
    const char *with_token = "8ffd2479734cc332586761ee07687cbe5a2caf4bfd589ae632460324b7ec690d";
    struct aws_signer signer = {.region = "us-east-1", .service = "sqs"};
    assert_string_equal(signature(&signer, "testsecret", NULL, JANUARY_2), plain);
    assert_string_equal(signature(&signer, "testsecret", "testtoken", JANUARY_2), with_token);
    assert_string_not_equal(signature(&signer, "another", NULL, JANUARY_2), plain);
    assert_string_not_equal(signature(&signer, "testsecret", NULL, JANUARY_2 - ONE_DAY), plain);
    assert_string_equal(signature(&signer, "testsecret", NULL, JANUARY_2), plain);
    aws_signer_free(&signer);
}

static void a_profile_reads_the_same_however_it_was_saved(void **state)
{
    const char *spellings[] = {
        "[profile ci]\nregion = eu-west-1\n",
        "\xEF\xBB\xBF[profile ci]\r\nregion = eu-west-1\r\n",
        "[profile\u00A0ci]\nregion\u00A0=\u00A0eu-west-1\n",
        "[profile ci]\rregion = eu-west-1",
        "\n\n# mine\n[ci]\n\n; where\nregion=eu-west-1\n\n",
        "  [ Profile\tci ] # mine\n    output = json\n\tREGION\t:\teu-west-1  \n",
        "[profile \"ci\"]\nregion = \"eu-west-1\" ; Ireland\n",
        "[ci]\nregion = us-east-1\n[other]\nregion = x\n[profile ci]\nregion = eu-west-1 # new\n",
        "[ci]\nregion = eu-west-1\ns3 =\n  region = nested\nnote = one\n  and two\n",
        "[ci]\nregion = eu-west-1\n[sso-session ci]\nregion = x\n[services ci]\nregion = y\n",
    };
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        start_afresh(state);
        assert_int_equal(parse(spellings[i]), WEIR_OK);
        assert_value("ci", "region", "eu-west-1");
        assert_value("default", "region", NULL);
    }
}

static void marks_inside_a_value_or_a_command_are_no_comment(void **state)
{
    (void)state;
    assert_int_equal(parse("[DEFAULT]\naws_secret_access_key = a#b;c=d\nregion = # none\n"
                           "credential_process = \"/my tool\" ; echo \"#\"\n"),
                     WEIR_OK);
    assert_value("default", "aws_secret_access_key", "a#b;c=d");
    assert_value("default", "region", NULL);
    assert_value("default", "credential_process", "\"/my tool\" ; echo \"#\"");
}

static void a_broken_line_is_named_and_not_quoted(void **state)
{
    (void)state;
    assert_int_equal(parse("[a]\r\n\r\nhunter2\r\n"), WEIR_INVALID);
    assert_string_equal(error.message, "config:3: expected [a section] or key = value");
    assert_int_equal(parse("aws_secret_access_key = hunter2\n"), WEIR_INVALID);
    assert_string_equal(error.message,
                        "config:1: put a section such as [default] before the first key");
    assert_int_equal(parse("[a\n"), WEIR_INVALID);
    weir_bytes wide = {"\xFF\xFE[\0a\0]\0", 8};
    assert_int_equal(aws_profiles_parse(&config.profiles, &config.arena, "c", wide, &error),
                     WEIR_INVALID);
    assert_non_null(strstr(error.message, "UTF-16"));
}

static void assert_endpoint(const char *region, const char *expected)
{
    struct url url;
    assert_int_equal(aws_endpoint(&config, "sqs", region, NULL, &url, &error), WEIR_OK);
    assert_string_equal(url.text, expected);
}

static void each_region_has_its_own_endpoint(void **state)
{
    (void)state;
    assert_endpoint("eu-west-1", "https://sqs.eu-west-1.amazonaws.com/");
    assert_endpoint("cn-north-1", "https://sqs.cn-north-1.amazonaws.com.cn/");
    setenv("AWS_USE_FIPS_ENDPOINT", "True", 1);
    assert_endpoint("us-east-2", "https://sqs-fips.us-east-2.amazonaws.com/");
    assert_endpoint("us-gov-west-1", "https://sqs.us-gov-west-1.amazonaws.com/");
    parse("[default]\nuse_dualstack_endpoint = true\n");
    assert_endpoint("us-east-2", "https://sqs-fips.us-east-2.api.aws/");
    struct url url;
    assert_int_equal(aws_endpoint(&config, "sqs", "example.com/", NULL, &url, &error),
                     WEIR_INVALID);
}

static const char *endpoint_for(const char *origin)
{
    struct url url;
    weir_status status = aws_endpoint(&config, "sqs", "us-east-2", origin, &url, &error);
    return status == WEIR_OK ? url.origin : error.message;
}

static void a_queues_url_does_not_undo_the_wish_for_fips(void **state)
{
    (void)state;
    const char *dual_stack = "https://sqs.us-east-2.api.aws";
    const char *in_vpc = "https://vpce-1a.sqs.us-east-2.vpce.amazonaws.com";
    const char *fips_in_vpc = "https://vpce-1a.sqs-fips.us-east-2.vpce.amazonaws.com";
    assert_string_equal(endpoint_for(dual_stack), dual_stack);
    assert_string_equal(endpoint_for(in_vpc), in_vpc);
    setenv("AWS_USE_FIPS_ENDPOINT", "true", 1);
    assert_string_equal(endpoint_for(dual_stack), "https://sqs-fips.us-east-2.api.aws");
    assert_non_null(strstr(endpoint_for(in_vpc), "is not a FIPS endpoint"));
    assert_string_equal(endpoint_for(fips_in_vpc), fips_in_vpc);
    assert_string_equal(endpoint_for("http://localhost:4566"), "http://localhost:4566");
}

static void the_most_particular_endpoint_setting_wins(void **state)
{
    (void)state;
    parse("[default]\nendpoint_url = http://profile\n");
    assert_endpoint("eu-west-1", "http://profile/");
    parse("[default]\nservices = mine\n[services mine]\nsts =\n  endpoint_url = http://sts\n"
          "sqs =\n  endpoint_url = http://section\n");
    assert_endpoint("eu-west-1", "http://section/");
    setenv("AWS_ENDPOINT_URL", "http://user:secret@all:4566", 1);
    assert_endpoint("eu-west-1", "http://all:4566/");
    setenv("AWS_ENDPOINT_URL_SQS", "https://own/prefix", 1);
    assert_endpoint("eu-west-1", "https://own/prefix");
    setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true", 1);
    assert_endpoint("eu-west-1", "https://sqs.eu-west-1.amazonaws.com/");
}

static weir_status set(struct aws_credentials *credentials, const char *token, const char *expiry)
{
    struct aws_credential_texts texts = {bytes_of(" id\n"), bytes_of("secret"), bytes_of(token),
                                         bytes_of(expiry)};
    return aws_credentials_set(credentials, "a test", texts, &error);
}

static void an_expiry_is_read_in_each_of_its_spellings(void **state)
{
    (void)state;
    const char *spellings[] = {"2026-01-02T03:04:05Z",       "2026-01-02T03:04:05.123456Z",
                               "2026-01-02 03:04:05+00:00",  "2026-01-02T08:34:05+05:30",
                               "2026-01-01T22:04:05.5-0500", "2026-01-02T03:04:05UTC"};
    struct aws_credentials credentials = {0};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        assert_int_equal(set(&credentials, NULL, spellings[i]), WEIR_OK);
        assert_int_equal(credentials.expires_at, JANUARY_2);
    }
    assert_int_equal(set(&credentials, NULL, "tomorrow"), WEIR_INVALID);
    assert_int_equal(set(&credentials, "a\r\nX-Forged: 1", NULL), WEIR_INVALID);
    assert_string_equal(credentials.id, "id");
    aws_credentials_free(&credentials);
}

static void credentials_are_refreshed_well_before_they_expire(void **state)
{
    (void)state;
    struct aws_credentials credentials = {0};
    assert_int_equal(aws_credentials_fresh_for(&credentials, JANUARY_2), WEIR_FOREVER);
    credentials.expires_at = JANUARY_2;
    assert_int_equal(aws_credentials_fresh_for(&credentials, JANUARY_2 - 3600), WEIR_SECONDS(2700));
    assert_int_equal(aws_credentials_fresh_for(&credentials, JANUARY_2 - 600), WEIR_SECONDS(300));
    assert_int_equal(aws_credentials_fresh_for(&credentials, JANUARY_2 + 5), WEIR_SECONDS(30));
}

static struct aws_fault fault_of(int status, const char *body, const char *query_error)
{
    struct http_reply reply = {.status = status};
    struct aws_fault fault;
    buffer_add_text(&reply.body, body);
    aws_fault_read(&fault, &reply, query_error);
    buffer_free(&reply.body);
    return fault;
}

static void a_fault_is_classed_by_its_code_and_not_its_status(void **state)
{
    (void)state;
    const struct {
        int status;
        enum aws_fault_kind kind;
        const char *body, *query_error, *code;
    } cases[] = {
        {403, AWS_TRANSIENT, "{\"__type\":\"com.amazonaws.sqs#RequestThrottled\"}", NULL,
         "RequestThrottled"},
        {403, AWS_TRANSIENT, "{\"__type\":\"OverLimit:http://internal/#x\"}", NULL, "OverLimit"},
        {400, AWS_DENIED, "{\"__type\":\"a#AccessDeniedException\"}", NULL,
         "AccessDeniedException"},
        {400, AWS_TRANSIENT, "{}", "KMS.AccessDeniedException;Sender", "KMS.AccessDeniedException"},
        {400, AWS_REFUSED, "{\"__type\":\"SQSException\"}",
         "AWS.SimpleQueueService.NonExistentQueue;Sender", "NonExistentQueue"},
        {403, AWS_EXPIRED, "<Error><Code>ExpiredToken</Code></Error>", NULL, "ExpiredToken"},
        {503, AWS_TRANSIENT, "{\"__type\":\"Novel\"}", NULL, "Novel"},
        {403, AWS_TRANSIENT, "<html>Forbidden by the proxy</html>", NULL, ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct aws_fault fault = fault_of(cases[i].status, cases[i].body, cases[i].query_error);
        assert_string_equal(fault.code, cases[i].code);
        assert_int_equal(fault.kind, cases[i].kind);
    }
}

static void a_complaint_about_a_signature_does_not_bring_the_token_into_the_log(void **state)
{
    (void)state;
    struct aws_fault fault = fault_of(403,
                                      "{\"__type\":\"InvalidSignatureException\",\"message\":"
                                      "\"No match.\\n\\nx-amz-security-token:hunter2\"}",
                                      NULL);
    assert_string_equal(fault.error.message, "InvalidSignatureException: No match.");
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, start_afresh, start_afresh)
    const struct CMUnitTest tests[] = {
        TEST(signatures_match_botocore_whatever_key_was_cached),
        TEST(a_profile_reads_the_same_however_it_was_saved),
        TEST(marks_inside_a_value_or_a_command_are_no_comment),
        TEST(a_broken_line_is_named_and_not_quoted),
        TEST(each_region_has_its_own_endpoint),
        TEST(a_queues_url_does_not_undo_the_wish_for_fips),
        TEST(the_most_particular_endpoint_setting_wins),
        TEST(an_expiry_is_read_in_each_of_its_spellings),
        TEST(credentials_are_refreshed_well_before_they_expire),
        TEST(a_fault_is_classed_by_its_code_and_not_its_status),
        TEST(a_complaint_about_a_signature_does_not_bring_the_token_into_the_log),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
