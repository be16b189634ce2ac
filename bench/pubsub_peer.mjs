// Takes COUNT messages with Google's client by gRPC: Pull(1000) and Acknowledge, in four loops.
// Prints the CPU seconds that this took, which leaves out loading the client and connecting.
import { PubSub, v1 } from "@google-cloud/pubsub";

const [subscription, count] = process.argv.slice(2);
const client = new v1.SubscriberClient(await new PubSub({ projectId: "shop" }).getClientConfig());
await client.getSubscription({ subscription });
let left = Number(count);

async function drain() {
  while (left > 0) {
    const [{ receivedMessages }] = await client.pull({ subscription, maxMessages: 1000 });
    left -= receivedMessages.length;
    if (receivedMessages.length > 0) {
      await client.acknowledge({ subscription, ackIds: receivedMessages.map((m) => m.ackId) });
    }
  }
}

const before = process.cpuUsage();
await Promise.all(Array.from({ length: 4 }, drain));
const { user, system } = process.cpuUsage(before);
console.log((user + system) / 1e6);
await client.close();
