// sqs_bottleneck.mjs QUEUE_URL POST_URL LOOPS RATE [by-tenant]: sqs-consumer, as so many loops of
// ten messages with a heartbeat, behind bottleneck at RATE a second (0 for no limit). A message
// that is refused comes back when its lease ends. It runs until it is ended.
import http from "node:http";
import { SQSClient } from "@aws-sdk/client-sqs";
import Bottleneck from "bottleneck";
import { Consumer } from "sqs-consumer";

const [queueUrl, postUrl, loops, rate, byTenant] = process.argv.slice(2);
const sqs = new SQSClient({ endpoint: process.env.AWS_ENDPOINT_URL, md5: false });
const agent = new http.Agent({ keepAlive: true });
const limits = new Bottleneck.Group({ minTime: Number(rate) ? 1000 / rate : 0 });

function post(body) {
  return new Promise((resolve, reject) => {
    const onReply = (reply) => reply.on("end", () => resolve(reply.statusCode < 300)).resume();
    http.request(postUrl, { method: "POST", agent }, onReply).on("error", reject).end(body);
  });
}

function deliver({ Body }) {
  return limits.key(byTenant ? JSON.parse(Body).tenant : "all").schedule(post, Body);
}

async function handleMessageBatch(messages) {
  const accepted = await Promise.all(messages.map(deliver));
  return messages.filter((_, index) => accepted[index]);
}

for (let loop = 0; loop < Number(loops); loop++) {
  const consumer = Consumer.create({
    queueUrl,
    sqs,
    handleMessageBatch,
    batchSize: 10,
    waitTimeSeconds: 1,
    visibilityTimeout: 10,
    heartbeatInterval: 4,
  });
  consumer.start();
}
console.log("started");
