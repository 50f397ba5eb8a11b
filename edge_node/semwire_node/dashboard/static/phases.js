// The legend, the chosen phase's spectrum, and renaming and merging.
import { $, api, percent, setOptions } from "./api.js";
import { clearPlot, plotSpectrum } from "./plots.js";

const isBackground = ({ status, name }) => status === "background" || /^(background|resin)$/i.test(name);

const details = ({ wt_pct, suggestions, caveats }) => [
  ...(wt_pct ? [`wt%: ${Object.entries(wt_pct).map(([element, amount]) => `${element} ${amount.toFixed(1)}`).join(", ")}`] : []),
  ...(suggestions.length ? [`Closest: ${suggestions.join(", ")}`] : []),
  ...caveats,
].join("\n");

export class Phases {
  #rows = new Map();
  #classes = new Map();
  #chosen = null;
  #asked = 0;

  /** `source` has `run`, `fields`, `readOnly` and `attempt(action)`. */
  constructor(source) {
    this.source = source;
    const edit = (action, phase, value) => source.attempt(() => api(action, { run: source.run, phase, value }, "POST"));
    $("edit").onsubmit = (event) => {
      event.preventDefault();
      edit("rename", this.#chosen, $("name").value.trim());
    };
    $("merge").onclick = async () => {
      const into = $("into").value;
      if (into === "") return $("into").focus();
      await edit("merge", this.#chosen, Number(into));
      this.choose(Number(into));
    };
    $("unmerge").onclick = () => edit("unmerge", this.#classes.get(this.#chosen).merged.at(-1));
  }

  reset() {
    this.#chosen = null;
    this.#asked++;
    $("spectrum-title").textContent = "Spectrum";
    clearPlot($("spectrum"), "Click a phase, or a pixel of the map.");
  }

  /** Show a phase's summed spectrum or, given `point`, the one measured there. */
  choose(id, point, caption) {
    const phase = this.#classes.get(id), asked = ++this.#asked;
    if (!phase) return;
    this.#chosen = id;
    $("name").value = phase.name;
    this.update();
    this.source.attempt(async () => {
      const spectrum = await (await api("spectrum", { run: this.source.run, phase: id, ...point })).json();
      if (asked !== this.#asked) return;
      const small = Object.assign(document.createElement("small"), { textContent: caption ?? `sum of ${spectrum.points.toLocaleString()} points` });
      $("spectrum-title").replaceChildren(`${phase.name} `, small);
      await plotSpectrum($("spectrum"), spectrum, phase.color);
    });
  }

  update() {
    const areas = new Map();
    this.#classes.clear();
    for (const field of this.source.fields.values()) {
      for (const [id, phase] of field.classes) {
        this.#classes.set(id, phase);
        areas.set(id, (areas.get(id) ?? 0) + field.areas[id + 1]);
      }
    }
    const minerals = [...this.#classes.values()].filter((phase) => !isBackground(phase));
    const total = minerals.reduce((sum, { id }) => sum + areas.get(id), 0);
    const largest = Math.max(1, ...minerals.map(({ id }) => areas.get(id)));
    // Unknown phases come first, so that they are seen without scrolling.
    const rank = (phase) => (isBackground(phase) ? -1 : areas.get(phase.id) + (phase.status === "unknown") * total);
    const shown = [...this.#classes.values()].filter(({ id }) => areas.get(id)).sort((a, b) => rank(b) - rank(a));
    const items = shown.map((phase) => {
      const item = this.#row(phase.id), [swatch, name, bar, share] = item.firstChild.children, area = areas.get(phase.id);
      item.firstChild.ariaPressed = phase.id === this.#chosen;
      item.firstChild.title = details(phase);
      swatch.style.background = bar.style.background = phase.color;
      Object.assign(name, { textContent: phase.name, className: phase.status });
      Object.assign(bar.style, { width: percent(Math.min(1, area / largest)), visibility: isBackground(phase) ? "hidden" : "" });
      share.textContent = isBackground(phase) ? "–" : percent(area / total, 2);
      return item;
    });
    if (items.length !== $("legend").children.length || items.some((item, i) => $("legend").children[i] !== item)) {
      const focused = document.activeElement;
      $("legend").replaceChildren(...items);
      focused?.focus({ preventScroll: true });
    }
    const chosen = this.#classes.get(this.#chosen);
    $("edit").hidden = !chosen || this.source.readOnly;
    $("unmerge").hidden = !chosen?.merged.length;
    const others = shown.filter((phase) => phase !== chosen).sort((a, b) => a.id - b.id);
    setOptions($("into"), [["", "Merge into…"], ...others.map(({ id, name }) => [id, name])]);
  }

  #row(id) {
    if (!this.#rows.has(id)) {
      const button = document.createElement("button"), item = document.createElement("li");
      button.append(...["i", "span", "b", "span"].map((tag) => document.createElement(tag)));
      button.onclick = () => this.choose(id);
      item.append(button);
      this.#rows.set(id, item);
    }
    return this.#rows.get(id);
  }
}
