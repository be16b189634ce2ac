// fauxqs on loopback only: its own command would bind every interface.
import { buildApp } from "fauxqs";

console.log(await buildApp({ logger: false }).listen({ port: 0, host: "127.0.0.1" }));
