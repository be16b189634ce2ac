// Reads [{headers, body}], and prints the events that the CloudEvents SDK makes of them.
import { readFileSync } from "node:fs";
import { HTTP } from "cloudevents";

const events = JSON.parse(readFileSync(0, "utf8")).map((request) => HTTP.toEvent(request));
events.forEach((event) => event.validate());
console.log(JSON.stringify(events));
