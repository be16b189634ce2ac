// sqs_consumer.mjs QUEUE_URL LOOPS [POST_URL]: sqs-consumer, as so many loops of ten messages with
// batched deletes and no MD5 check. Each loop ends at its first empty poll. A body that is a number
// is so many milliseconds of work, whose start and end are printed.
import http from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { SQSClient } from "@aws-sdk/client-sqs";
import { Consumer } from "sqs-consumer";

const [queueUrl, loops, postUrl] = process.argv.slice(2);
const sqs = new SQSClient({ endpoint: process.env.AWS_ENDPOINT_URL, md5: false });
const agent = new http.Agent({ keepAlive: true });

function post(body) {
  return new Promise((resolve, reject) => {
    const onReply = (reply) => reply.on("end", reply.statusCode < 300 ? resolve : reject).resume();
    http.request(postUrl, { method: "POST", agent }, onReply).on("error", reject).end(body);
  });
}

async function work(millis) {
  const start = performance.now();
  await sleep(millis);
  console.log(start / 1000, performance.now() / 1000);
}

function handle({ Body }) {
  const millis = parseInt(Body);
  return postUrl ? post(Body) : millis && work(millis);
}

async function handleMessageBatch(messages) {
  await Promise.all(messages.map(handle));
  return messages;
}

for (let loop = 0; loop < Number(loops); loop++) {
  const options = { queueUrl, sqs, batchSize: 10, waitTimeSeconds: 1, handleMessageBatch };
  const consumer = Consumer.create(options);
  consumer.on("empty", () => consumer.stop());
  consumer.start();
}
