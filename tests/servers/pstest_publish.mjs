// Publishes with Google's own client. Reads [{data: BASE64, attributes}] and prints the ids.
import { readFileSync } from "node:fs";
import { PubSub } from "@google-cloud/pubsub";

const client = new PubSub({ projectId: "shop" });
const topic = client.topic(process.argv[2], { batching: { maxBytes: 1 << 20 } });
const messages = JSON.parse(readFileSync(0, "utf8"));
const ids = await Promise.all(
  messages.map(({ data, attributes }) =>
    topic.publishMessage({ data: Buffer.from(data, "base64"), attributes }),
  ),
);
console.log(JSON.stringify(ids));
await client.close();
