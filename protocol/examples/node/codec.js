// Frames as in SPEC.md. An array is {dtype, shape, values}, with values in a typed array.
import { decode as unpack, encode as pack } from "@msgpack/msgpack";

export const TYPES = {
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, int16: Int16Array,
  int32: Int32Array, int64: BigInt64Array, float32: Float32Array, float64: Float64Array,
};

export function encode(message) {
  const entries = Object.entries(message);
  const arrays = entries.filter(([, value]) => value?.dtype);
  const header = Object.fromEntries(entries.filter(([, value]) => !value?.dtype));
  if (arrays.length) header.arrays = arrays.map(([name, array]) => [name, array.dtype, array.shape]);
  const packed = pack(header);
  const parts = [Buffer.alloc(4), packed];
  parts[0].writeUInt32LE(packed.length);
  let size = 4 + packed.length;
  for (const [, { values }] of arrays) {
    const padding = -size & 7;
    parts.push(Buffer.alloc(padding), Buffer.from(values.buffer, values.byteOffset, values.byteLength));
    size += padding + values.byteLength;
  }
  return Buffer.concat(parts);
}

export function decode(frame) {
  let at = 4 + frame.readUInt32LE(0);
  const { arrays = [], ...message } = unpack(frame.subarray(4, at));
  for (const [name, dtype, shape] of arrays) {
    at += -at & 7;
    const bytes = shape.reduce((a, b) => a * b, TYPES[dtype].BYTES_PER_ELEMENT);
    message[name] = { dtype, shape, values: new TYPES[dtype](new Uint8Array(frame.subarray(at, at + bytes)).buffer) };
    at += bytes;
  }
  return message;
}
