// node client.mjs SCHEME ADDRESS ROOT: Node's HTTP/2 client against async_service, on one connection.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import http2 from "node:http2";
import net from "node:net";
import { buffer } from "node:stream/consumers";

const [scheme, address, root] = process.argv.slice(2);
const session =
  scheme === "unix"
    ? http2.connect("http://localhost", { createConnection: () => net.connect(address) })
    : http2.connect(`${scheme}://${address}`, { ca: readFileSync(root) });
session.on("goaway", (code, _last, reason) => assert.fail(`GOAWAY ${code}: ${reason}`));

async function ask(path, body) {
  const stream = session.request({ ":path": path, ":method": body ? "POST" : "GET" });
  stream.on("response", (head) => assert.equal(head[":status"], 200));
  return buffer(stream.end(body));
}

const abandoned = Array.from({ length: 40 }, () => session.request({ ":path": "/sleep/60000" }));
const [count, download] = await Promise.all([ask("/count", Buffer.alloc(3e6)), ask("/stream/3000000")]);
assert.equal(count.toString(), "3000000");
assert.equal(download.length, 3e6);
for (const stream of abandoned) stream.close(http2.constants.NGHTTP2_CANCEL);
await Promise.all(Array.from({ length: 150 }, () => ask("/sleep/50")));
session.close();
console.log("all answered");
