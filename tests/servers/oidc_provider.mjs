// oidc-provider on loopback, with the clients that its argument lists as JSON.
import { createServer } from "node:http";
import Provider from "oidc-provider";

const clients = JSON.parse(process.argv[2]).map((client) => ({
  grant_types: ["client_credentials"],
  redirect_uris: [],
  response_types: [],
  ...client,
}));
const server = createServer().listen(0, "127.0.0.1", () => {
  const url = `http://127.0.0.1:${server.address().port}`;
  const on = { enabled: true };
  const provider = new Provider(url, {
    clients,
    scopes: ["orders.read", "orders.write"],
    features: { clientCredentials: on, introspection: on, revocation: on },
  });
  provider.on("client_credentials.saved", () => console.log("issued"));
  server.on("request", provider.callback());
  console.log(url);
});
