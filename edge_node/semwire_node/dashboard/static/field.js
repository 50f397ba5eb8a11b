// One field's map, mirrored from the worker's changes and kept drawn on a canvas of its own.
const BLOCK = 16, AREA = BLOCK * BLOCK;

export function decode(buffer) {
  let at = 4 + new DataView(buffer).getUint32(0, true);
  const change = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, at - 4)));
  const count = change.blocks;
  for (const [key, Type, length] of "final" in change ? [
    ["lengths", Uint16Array, change.lengths], ["labels", Int16Array, change.labels], ["flags", Uint8Array, change.flags],
  ] : [
    ["blocks", Int32Array, 2 * count], ["suggested", Int32Array, 2 * change.suggested],
    ["labels", Int16Array, count * AREA], ["confidence", Uint8Array, count * AREA], ["measured", Uint8Array, count * AREA],
  ]) {
    change[key] = new Type(buffer, at, length);
    at += change[key].byteLength;
  }
  change.outlines = change.regions ? new Uint8Array(buffer, at) : null;
  return change;
}

const rgba = (r, g, b) => (255 << 24 | b << 16 | g << 8 | r) >>> 0;
const RAMP = Uint32Array.from({ length: 256 }, (_, level) => {
  const t = (level / 255) ** 2;
  return rgba(255 + (20 - 255) * t, 216 + (40 - 216) * t, 77 + (90 - 77) * t);
});

export class Field {
  constructor(change) {
    [this.height, this.width] = change.shape;
    this.name = change.field;
    this.columns = Math.ceil(this.width / BLOCK);
    this.blocks = Math.ceil(this.height / BLOCK) * this.columns;
    // Planes are kept block by block, as they arrive.
    this.labels = new Int16Array(this.blocks * AREA);
    this.confidence = new Uint8Array(this.blocks * AREA);
    this.measured = new Uint8Array(this.blocks * AREA);
    this.canvas = Object.assign(document.createElement("canvas"), { width: this.width, height: this.height });
    this.context = this.canvas.getContext("2d");
    this.history = [];
  }

  apply(change, style) {
    let repaint = change.since === 0;
    if (repaint) {
      this.labels.fill(-1);
      this.confidence.fill(0);
      this.measured.fill(0);
      this.areas = new Int32Array(1 << 15);
      Object.assign(this, { outlines: change.outlines?.slice(), defects: change.defects });
    }
    if (change.classes || !this.classes) {
      change.classes ??= [];
      repaint ||= change.classes.some(({ id, color }) => (this.classes?.get(id)?.color ?? color) !== color);
      this.classes = new Map(change.classes.map((phase) => [phase.id, phase]));
      this.palette = new Uint32Array(2 + Math.max(0, ...this.classes.keys()));
      for (const { id, color } of change.classes) {
        this.palette[id + 1] = rgba(...[1, 3, 5].map((i) => parseInt(color.slice(i, i + 2), 16)));
      }
    }
    const changed = [];
    for (let n = 0; n < change.blocks.length / 2; n++) {
      const block = change.blocks[2 * n] * this.columns + change.blocks[2 * n + 1];
      for (let from = n * AREA, to = block * AREA; from < (n + 1) * AREA; from++, to++) {
        this.areas[this.labels[to] + 1]--;
        this.areas[change.labels[from] + 1]++;
        this.labels[to] = change.labels[from];
        this.confidence[to] = change.confidence[from];
        this.measured[to] = change.measured[from];
      }
      changed.push(block);
    }
    this.paint(style, repaint ? undefined : changed);
    const { blocks, labels, confidence, measured, outlines, defects, ...rest } = change;
    this.latest = { ...rest, suggested: change.suggested.slice() };
    const last = this.history.at(-1);
    if (change.estimate && (!last || change.points > 1.01 * last.points)) {
      this.history.push({ points: change.points, ...change.estimate });
    }
  }

  paint({ layer, measured }, blocks = Array.from({ length: this.blocks }, (_, block) => block)) {
    const image = new ImageData(BLOCK, BLOCK), pixels = new Uint32Array(image.data.buffer);
    for (const block of blocks) {
      const top = Math.floor(block / this.columns) * BLOCK, left = (block % this.columns) * BLOCK;
      for (let i = 0, at = block * AREA; i < AREA; i++, at++) {
        const label = this.labels[at], pixel = (top + (i >> 4)) * this.width + left + (i & 15);
        if (measured && this.measured[at]) pixels[i] = 0xffffffff;
        else if (this.outlines?.[pixel >> 3] << (pixel & 7) & 128) pixels[i] = label < 0 ? 0xff5ccfff : 0xff000000;
        else pixels[i] = layer === "phases" || label < 0 ? this.palette[label + 1] : RAMP[this.confidence[at]];
      }
      this.context.putImageData(image, left, top);
    }
  }

  index(y, x) {
    return ((y >> 4) * this.columns + (x >> 4)) * AREA + (y & 15) * BLOCK + (x & 15);
  }

  /** The nearest measured pixel of the same phase, within `reach`. */
  nearestPoint(y, x, reach = 60) {
    const label = this.labels[this.index(y, x)];
    let best = null;
    for (let row = Math.max(0, y - reach); row < Math.min(this.height, y + reach); row++) {
      for (let column = Math.max(0, x - reach); column < Math.min(this.width, x + reach); column++) {
        const at = this.index(row, column);
        if (!this.measured[at] || this.labels[at] !== label) continue;
        const away = Math.hypot(row - y, column - x);
        if (!best || away < best.away) best = { y: row, x: column, away };
      }
    }
    return best;
  }
}
