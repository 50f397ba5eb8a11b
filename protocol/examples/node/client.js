// The least a client needs: one request at a time, resent if the worker is there but quiet.
import { randomUUID } from "node:crypto";
import { Dealer } from "zeromq";
import { decode, encode } from "./codec.js";

const MESSAGE_BYTES = 16 << 20, BLOCK = 16, PINGS = 60;

export class Client {
  #socket = new Dealer({ receiveTimeout: 1000, linger: 0 });
  #client = randomUUID();
  #seq = 0;
  #ref = 0;

  static async connect(endpoint) {
    const client = new Client();
    client.#socket.connect(endpoint);
    client.welcome = await client.ask("Hello", { version: 1 });
    return client;
  }

  write(type, keys) {
    return this.#exchange({ type, client: this.#client, seq: this.#seq + 1, ...keys });
  }

  ask(type, keys) {
    return this.#exchange({ type, ref: ++this.#ref, ...keys });
  }

  close() {
    this.#socket.close();
  }

  async #exchange(request) {
    const frame = encode(request), key = "seq" in request ? "seq" : "ref";
    if (frame.length > MESSAGE_BYTES) throw new Error(`${request.type} is over 16 MiB; send less at once`);
    await this.#socket.send(frame);
    for (let pings = 0; pings < PINGS; ) {
      const reply = await this.#socket.receive().then(([bytes]) => decode(bytes), (error) => {
        if (error.code !== "EAGAIN") throw error;
      });
      if (!reply) {
        pings++;
        await this.#socket.send(encode({ type: "Ping", ref: ++this.#ref }));
      } else if (reply.type === "Pong") {
        if (this.welcome && reply.journal !== this.welcome.journal) throw new Error("the worker has lost this run");
        await this.#socket.send(frame);
      } else if (reply[key] === request[key]) {
        if (key === "seq" && !["bad_message", "forbidden", "disk_full"].includes(reply.code)) this.#seq++;
        if (reply.type === "Refusal") throw new Error(`${reply.code}: ${reply.message}`);
        return reply;
      }
    }
    throw new Error(`no answer to ${request.type} in ${PINGS} s`);
  }
}

/** The labels of a Change whose `since` is 0, row by row. */
export function labelsOf({ shape: [height, width], blocks, labels }) {
  const map = new Int16Array(height * width).fill(-1);
  labels.values.forEach((label, i) => {
    const block = Math.floor(i / BLOCK ** 2);
    const y = blocks.values[2 * block] * BLOCK + (Math.floor(i / BLOCK) % BLOCK);
    const x = blocks.values[2 * block + 1] * BLOCK + (i % BLOCK);
    if (y < height && x < width) map[y * width + x] = label;
  });
  return map;
}
