// Bun's own server, with the answers of corelane's examples.

import records from "../../examples/records.json";

Bun.serve({
  hostname: "127.0.0.1",
  port: 8080,
  // A connection is idle while the other servers have their turns, and the default is 10 s.
  idleTimeout: 75,
  routes: {
    "/json": () => Response.json({ message: "Hello, World!" }),
    "/plaintext": () => new Response("Hello, World!"),
    "/records": () => Response.json(records),
    "/ws": (request, server) =>
      server.upgrade(request) ? undefined : new Response("not a WebSocket", { status: 400 }),
  },
  websocket: {
    message: (socket, message) => void socket.send(message),
  },
});
