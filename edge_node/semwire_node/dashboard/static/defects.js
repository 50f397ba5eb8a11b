// The table of defects, newest first.
import { $, percent } from "./api.js";
import { flagNames } from "./strips.js";

const MOST = 200;
const rounded = (value) => (Math.abs(value) < 100 ? +value.toPrecision(3) : Math.round(value));
let listed = "";

/** Each source is a strip or a field, with `name`, `defects`, `classes` and `latest`. */
export function showDefects(sources) {
  const rows = sources.flatMap((source) => (source.defects ?? []).slice(-MOST / sources.length).toReversed().map((defect) => [
    sources.length > 1 ? `${source.name} ${defect.id}` : defect.id,
    source.classes.get(defect.label)?.name,
    rounded(defect.y_mm),
    rounded(defect.x_mm),
    `${rounded(defect.length_mm)} × ${rounded(defect.width_mm)}`,
    percent(defect.confidence, 0),
    flagNames(defect.flags),
  ]));
  if (listed === JSON.stringify(rows)) return;
  listed = JSON.stringify(rows);
  $("defect-unit").textContent = sources[0]?.latest.pixel_um ? "mm" : "px";
  document.body.classList.toggle("has-defects", rows.length > 0);
  $("defect-rows").replaceChildren(...rows.map((cells) => {
    const row = document.createElement("tr");
    for (const text of cells) row.insertCell().textContent = text;
    return row;
  }));
}
