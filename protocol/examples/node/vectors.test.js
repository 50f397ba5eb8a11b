import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import { TYPES, decode, encode } from "./codec.js";

const mapArrays = (message, change) =>
  Object.fromEntries(Object.entries(message).map(([key, v]) => [key, v?.dtype ? { ...v, values: change(v) } : v]));

for (const { message, frame } of JSON.parse(readFileSync(new URL("../../vectors/messages.json", import.meta.url)))) {
  test(message.type, () => {
    assert.deepEqual(mapArrays(decode(Buffer.from(frame, "hex")), ({ values }) => Array.from(values, Number)), message);
    const typed = mapArrays(message, ({ dtype, values }) => TYPES[dtype].from(values, dtype === "int64" ? BigInt : Number));
    assert.equal(encode(typed).toString("hex"), frame);
  });
}
