// A receiver behind express-rate-limit: 200 requests in 10 s. It prints as limited_receiver.py does.
import express from "express";
import { rateLimit } from "express-rate-limit";

const app = express();
app.use((request, response, next) => {
  const arrived = Date.now() / 1000;
  response.on("finish", () => console.log(arrived, response.statusCode, 0));
  next();
});
app.use(rateLimit({ windowMs: 10000, limit: 200, standardHeaders: "draft-8" }));
app.use((request, response) => setTimeout(() => response.json({ choices: [] }), 200));
const server = app.listen(0, "127.0.0.1", () => console.log(server.address().port));
