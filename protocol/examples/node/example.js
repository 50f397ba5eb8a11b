// node example.js [ENDPOINT]: maps a made-up field of two minerals adaptively and prints its labels.
import { Client, labelsOf } from "./client.js";

const [height, width] = [40, 60];
const isOre = (y, x) => Math.hypot(y - 20, x - 40) < 12;
const worker = await Client.connect(process.argv[2] ?? "tcp://127.0.0.1:5555");
const at = { run: `node-${Date.now()}`, field: "A1" };

await worker.write("StartRun", { run: at.run, pixel_um: 3, channels: ["Si", "Fe"] });
await worker.write("OpenField", { ...at, shape: [height, width] });
const grey = Uint8Array.from({ length: height * width }, (_, i) => (isOre(Math.floor(i / width), i % width) ? 200 : 90));
await worker.write("AddTile", { ...at, origin: [0, 0], image: { dtype: "uint8", shape: [height, width], values: grey } });
for (let round = 0; round < 5; round++) {
  const { yx } = await worker.ask("Suggest", { ...at, count: 20 });
  const counts = new Uint16Array(yx.values.length);
  for (let i = 0; i < counts.length; i += 2) counts.set(isOre(yx.values[i], yx.values[i + 1]) ? [20, 480] : [490, 10], i);
  await worker.write("AddPoints", { ...at, yx, data: { dtype: "uint16", shape: yx.shape, values: counts } });
}
await worker.write("CloseField", at);
const result = await worker.ask("GetResult", at);
console.log(JSON.stringify({ ...at, points: result.points, labels: [...labelsOf(result)] }));
worker.close();
