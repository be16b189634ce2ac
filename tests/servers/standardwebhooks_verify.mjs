// Reads [{secret, headers, body}], and prints whether the Standard Webhooks library accepts each.
import { readFileSync } from "node:fs";
import { Webhook } from "standardwebhooks";

function verifies({ secret, headers, body }) {
  try {
    new Webhook(secret).verify(body, headers);
    return true;
  } catch {
    return false;
  }
}

console.log(JSON.stringify(JSON.parse(readFileSync(0, "utf8")).map(verifies)));
