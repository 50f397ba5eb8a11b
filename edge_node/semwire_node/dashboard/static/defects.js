// The table of defects, newest first.
import { $, percent } from "./api.js";
import { flagNames } from "./strips.js";

const MOST = 200;
let listed = "";

/** Each source is a strip or a field, with `name`, `defects` and `classes`. */
export function showDefects(sources) {
  const rows = sources.flatMap((source) => (source.defects ?? []).slice(-MOST / sources.length).toReversed().map((defect) => [
    sources.length > 1 ? `${source.name} ${defect.id}` : defect.id,
    source.classes.get(defect.label)?.name,
    `${defect.y_mm.toLocaleString("en", { maximumFractionDigits: defect.y_mm < 10 ? 2 : 0 })}, ${+defect.x_mm.toPrecision(3)}`,
    `${+defect.length_mm.toPrecision(3)} × ${+defect.width_mm.toPrecision(3)}`,
    percent(defect.confidence, 0),
    flagNames(defect.flags),
  ]));
  if (listed === JSON.stringify(rows)) return;
  listed = JSON.stringify(rows);
  document.body.classList.toggle("has-defects", rows.length > 0);
  $("defect-rows").replaceChildren(...rows.map((cells) => {
    const row = document.createElement("tr");
    for (const text of cells) row.insertCell().textContent = text;
    return row;
  }));
}
