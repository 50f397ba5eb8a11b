// Strips as lanes that scroll from right to left. Only the rows on screen are kept.
import { $, api } from "./api.js";

const FLAGS = [["dropped lines", "#ff6b6b"], ["belt stop", "#6cb6ff"], ["no heights", "#b98cf0"], ["late", "#ffcf5c"]];
const LANES = 4, RULER = 40, MOST_ROWS = 16384, MOST_FETCHES = 2;

export const flagNames = (bits) => [...FLAGS, ["cut"]].filter((_, i) => bits >> i & 1).map(([name]) => name).join(", ");

export class Strips {
  all = new Map();
  #fetches = 0;

  /** `source` has `run` and `style`. */
  constructor(canvas, source) {
    Object.assign(this, { canvas, source, chosen: null });
    $("flags").append(...FLAGS.map(([name, color]) => {
      const key = Object.assign(document.createElement("span"), { textContent: name });
      key.style.borderColor = color;
      return key;
    }));
    const frame = () => {
      if (this.all.size && canvas.clientWidth) this.#draw();
      requestAnimationFrame(frame);
    };
    requestAnimationFrame(frame);
  }

  take(rows) {
    if (rows.state === "deleted") return void this.all.delete(rows.field);
    if (this.all.get(rows.field)?.latest.identity !== rows.identity) this.all.delete(rows.field);
    const strip = this.all.get(rows.field) ?? { name: rows.field, bands: [], defects: [], end: rows.start };
    this.all.set(rows.field, strip);
    const { lengths, labels, confidence, flags, defects, ...rest } = rows, stop = rows.start + flags.length;
    if (flags.length && rows.start >= (strip.bands.at(-1)?.stop ?? 0)) {
      const shapes = new Map();
      for (let n = 0, y = 0, x = 0; n < lengths.length;) {
        const label = labels[n], left = x;
        do x += lengths[n++]; while (x < rows.width && labels[n] === label);
        if (label) (shapes.get(label) ?? shapes.set(label, new Path2D()).get(label)).rect(y, left, 1, x - left);
        if (x === rows.width) [y, x] = [y + 1, 0];
      }
      strip.bands = [...strip.bands.filter((band) => band.stop > stop - MOST_ROWS), { start: rows.start, stop, shapes, flags: flags.slice() }];
      strip.defects = [...strip.defects, ...defects].slice(-500);
    }
    Object.assign(strip, { latest: rest, stop, classes: new Map(rows.classes.map((phase) => [phase.id, phase])) });
    const { shown } = this;
    for (const other of this.all.values()) {
      if (!shown.includes(other)) for (const band of other.bands) Object.assign(band, { image: null, asked: false });
    }
  }

  get shown() {
    const all = [...this.all.values()], open = all.filter((strip) => strip.latest.state === "open");
    return this.all.has(this.chosen) ? [this.all.get(this.chosen)] : (open.length ? open : all).slice(-LANES);
  }

  async #fetch(strip, band, step) {
    band.asked = true;
    this.#fetches++;
    try {
      const response = await api("picture", { run: this.source.run, field: strip.name, start: band.start, stop: band.stop, step });
      band.image = await createImageBitmap(await response.blob());
    } catch {
      setTimeout(() => (band.asked = false), 2000);
    }
    this.#fetches--;
  }

  #draw() {
    const { canvas } = this, { clientWidth: width, clientHeight: height } = canvas, ratio = devicePixelRatio, shown = this.shown;
    const state = () => JSON.stringify([width, height, this.source.style, shown.map((s) => [s.name, s.end, s.latest.revision, s.bands.filter((b) => b.image).length])]);
    for (const strip of shown) strip.end = Math.abs(strip.stop - strip.end) < 1 ? strip.stop : strip.end + (strip.stop - strip.end) / 12;
    if (this.drawn === state() && !this.wanting) return;
    [this.drawn, this.wanting] = [state(), false];
    Object.assign(canvas, { width: Math.round(width * ratio), height: Math.round(height * ratio) });
    const context = canvas.getContext("2d"), lane = Math.min(height / shown.length, width / 2);
    shown.forEach((strip, index) => {
      const { latest } = strip, across = (lane - 2 * RULER) / latest.width, top = (height - shown.length * lane) / 2 + index * lane + RULER;
      const along = Math.max(across * (latest.line_um / latest.pixel_um || 1), width / MOST_ROWS), first = strip.end - width / along;
      const place = (line) => context.setTransform(along * ratio, 0, 0, across * ratio, (line - first) * along * ratio, top * ratio);
      const visible = strip.bands.filter((band) => band.stop > first && band.start < strip.end + width / along);
      for (const band of strip.bands) if (band.stop <= first) Object.assign(band, { image: null, asked: false });
      for (const band of visible.toReversed().filter((each) => !each.asked)) {
        if (this.#fetches < MOST_FETCHES) this.#fetch(strip, band, Math.max(1, Math.floor(1 / across / ratio)));
        else this.wanting = true;
      }
      for (const band of visible) {
        const count = band.stop - band.start;
        place(band.start);
        context.fillStyle = "#222b38";
        if (band.image) context.drawImage(band.image, 0, 0, count + 2 / along, latest.width);
        else context.fillRect(0, 0, count, latest.width);
        context.globalAlpha = 0.6 * this.source.style.opacity;
        for (const [label, shape] of band.shapes) {
          context.fillStyle = strip.classes.get(label)?.color ?? "#000";
          context.fill(shape);
        }
        context.globalAlpha = 1;
      }
      for (const band of visible) {
        place(band.start);
        FLAGS.forEach(([, color], bit) => {
          context.fillStyle = color;
          band.flags.forEach((bits, y) => bits >> bit & 1 && context.fillRect(y, (-5 * bit - 6) / across, Math.max(1, 3 / along), 4 / across));
        });
      }
      context.setTransform(ratio, 0, 0, ratio, 0, top * ratio);
      context.font = "12px system-ui";
      context.strokeStyle = context.fillStyle = "#fff";
      for (const defect of strip.defects.filter(({ bottom }) => bottom > first)) {
        const x = (defect.top - first) * along - 3, size = [(defect.bottom - defect.top) * along + 6, (defect.right - defect.left) * across + 6];
        context.strokeRect(x, defect.left * across - 3, ...size);
        context.fillText(defect.id, x, defect.left * across - 6);
      }
      context.fillStyle = "#a3aebd";
      context.fillText(`${strip.name}${latest.stopped ? ": the belt has stopped" : latest.state === "open" ? "" : ` (${latest.state})`}`, 8, -26);
      const [perLine, unit] = latest.line_um ? [latest.line_um / 1e6, "m"] : [1, "px"];
      const tick = 10 ** Math.ceil(Math.log10(60 / along * perLine));
      for (let n = Math.max(0, Math.ceil(first * perLine / tick)); n * tick / perLine < strip.end; n++) {
        context.fillText(`| ${+(n * tick).toFixed(6)} ${unit}`, (n * tick / perLine - first) * along - 2, lane - 2 * RULER + 14);
      }
    });
  }
}
