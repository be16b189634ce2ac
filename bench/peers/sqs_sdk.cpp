// sqs_sdk QUEUE_URL THREADS [POST_URL]: the loop that one writes by hand on the AWS SDK for C++.
// Each thread receives ten messages, posts each on its own kept-alive connection, and deletes the
// ten. It renews no lease and checks no digest, and it ends at its first empty poll.
#include <aws/core/Aws.h>
#include <aws/sqs/SQSClient.h>
#include <aws/sqs/model/DeleteMessageBatchRequest.h>
#include <aws/sqs/model/ReceiveMessageRequest.h>
#include <curl/curl.h>

#include <cstdlib>
#include <iostream>
#include <thread>
#include <vector>

using namespace Aws::SQS;

static void require(bool fine, const Aws::String &cause)
{
    if (!fine) {
        std::cerr << cause << '\n';
        std::_Exit(1);
    }
}

static void post(CURL *curl, const Aws::String &body)
{
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, static_cast<long>(body.size()));
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.data());
    require(curl_easy_perform(curl) == CURLE_OK, "a POST failed");
}

static void consume(const SQSClient &client, const char *queue, const char *post_url)
{
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_URL, post_url);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    Model::ReceiveMessageRequest receive;
    receive.WithQueueUrl(queue).WithMaxNumberOfMessages(10).WithWaitTimeSeconds(1);
    for (;;) {
        auto received = client.ReceiveMessage(receive);
        require(received.IsSuccess(), received.GetError().GetMessage());
        const auto &messages = received.GetResult().GetMessages();
        if (messages.empty()) {
            break;
        }
        Model::DeleteMessageBatchRequest deletion;
        deletion.SetQueueUrl(queue);
        for (const auto &message : messages) {
            if (post_url) {
                post(curl, message.GetBody());
            }
            deletion.AddEntries(Model::DeleteMessageBatchRequestEntry()
                                    .WithId(message.GetMessageId())
                                    .WithReceiptHandle(message.GetReceiptHandle()));
        }
        auto deleted = client.DeleteMessageBatch(deletion);
        require(deleted.IsSuccess(), deleted.GetError().GetMessage());
    }
    curl_easy_cleanup(curl);
}

int main(int argc, char **argv)
{
    require(argc >= 3, "usage: sqs_sdk QUEUE_URL THREADS [POST_URL]");
    Aws::SDKOptions options;
    Aws::InitAPI(options);
    {
        Aws::Client::ClientConfigurationInitValues init;
        init.shouldDisableIMDS = true;
        SQSClientConfiguration configuration(init);
        configuration.endpointOverride = std::getenv("AWS_ENDPOINT_URL");
        if (const char *ca_file = std::getenv("AWS_CA_BUNDLE")) {
            configuration.caFile = ca_file;
        }
        SQSClient client(configuration);
        std::vector<std::thread> threads(std::stoul(argv[2]));
        for (auto &thread : threads) {
            thread = std::thread(consume, std::cref(client), argv[1], argv[3]);
        }
        for (auto &thread : threads) {
            thread.join();
        }
    }
    Aws::ShutdownAPI(options);
}
