// The page: which run is followed, its stream of changes, and the figures around the map.
import { $, api, percent, setOptions } from "./api.js";
import { showDefects } from "./defects.js";
import { Field, decode } from "./field.js";
import { Phases } from "./phases.js";
import { clearPlot, plotError } from "./plots.js";
import { Strips } from "./strips.js";
import { View } from "./view.js";

const DOT_MAPPING = 1 / 9, SPECTRA_PER_S = 500, SETTLE_S = 50e-6, GAP = 8;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
let socket = null, span = null, newest = null, lost = null, problem = null, plotted = "", userChoseRun = false;

export const page = {
  run: null,
  fields: new Map(),
  readOnly: true,
  style: {},

  async attempt(action) {
    try {
      await action();
      problem = null;
    } catch (error) {
      problem = { text: error.message, until: Date.now() + 8000 };
    }
    showAlert();
  },

  async needsImage(field) {
    if (field.loading || (field.imageTiles ?? 0) === field.latest.tiles) return;
    const { tiles } = field.latest, first = field === page.fields.values().next().value;
    field.loading = true;
    try {
      // All fields share the first one's grey scale, so the mosaic has no seams.
      const response = await api("image", { run: page.run, field: field.name, ...(first ? null : span) });
      const [low, high] = JSON.parse(response.headers.get("X-Span"));
      if (first || !span) span = { low, high };
      Object.assign(field, { image: await createImageBitmap(await response.blob()), imageTiles: tiles });
      view.redraw();
    } catch {
      // The status poll reports a lost worker, and the next redraw tries again.
    }
    await sleep(500);
    field.loading = false;
    if (field.imageTiles !== field.latest.tiles) view.redraw();
  },

  picked(field, y, x) {
    const at = field.index(y, x), point = field.nearestPoint(y, x);
    const sure = `${percent(field.confidence[at] / 255, 0)} sure`;
    view.marker = { y: field.top + (point?.y ?? y), x: field.left + (point?.x ?? x) };
    view.redraw();
    if (!point) return phases.choose(field.labels[at]);
    const caption = point.away ? `${sure}; inferred, nearest point ${Math.round(point.away)} px away` : `${sure}; measured here`;
    phases.choose(field.labels[at], { field: field.name, y: point.y, x: point.x }, caption);
  },
};
const view = new View($("map"), $("scale"), page), phases = new Phases(page);
export const strips = new Strips($("belt"), page);

function follow(run) {
  socket?.close();
  if (run !== page.run) {
    Object.assign(page, { run, fields: new Map() });
    span = newest = view.marker = null;
    phases.reset();
    strips.all.clear();
    view.fit(null);
  }
  const address = new URL(`api/changes?${new URLSearchParams({ run })}`, location.href.replace("http", "ws"));
  const own = (socket = run === null ? null : Object.assign(new WebSocket(address), { binaryType: "arraybuffer" }));
  own?.addEventListener("message", async ({ data }) => {
    if (own !== socket) return;
    if (typeof data === "string") {
      own.close();
      return page.attempt(() => Promise.reject(new Error(data)));
    }
    const change = decode(data), field = "final" in change ? strips.take(change) : take(change);
    await view.redraw();
    dispatchEvent(new CustomEvent("drawn", { detail: { ...field?.latest, bytes: data.byteLength } }));
    if (own.readyState === WebSocket.OPEN) own.send("drawn");
  });
}

function take(change) {
  let field = page.fields.get(change.field);
  if (field?.latest.identity !== change.identity) {
    page.fields.delete(change.field);
    const others = [...page.fields.values()];
    field = new Field(change);
    [field.top, field.left] = change.origin;
    // Fields that were given no place of their own stand side by side.
    if (others.some((other) => String(other.latest.origin) === String(change.origin))) {
      field.left = Math.max(...others.map((other) => other.left + other.width)) + GAP;
    }
    page.fields.set(change.field, field);
  }
  field.apply(change, page.style);
  if (change.state === "deleted") page.fields.delete(change.field);
  else if (change.state === "open" || newest?.latest.state !== "open") newest = field;
  return field;
}

function showAlert() {
  const failed = [...page.fields.values(), ...strips.all.values()].find((field) => field.latest.error);
  const doubted = [...page.fields.values()].findLast((field) => field.latest.health?.length);
  const concerns = doubted?.latest.health.map((concern) => `Field ${doubted.name}: ${concern.message}.`).join(" ");
  const text = lost ?? (problem?.until > Date.now() ? problem.text : failed?.latest.error ?? concerns);
  Object.assign($("alert"), { hidden: !text, textContent: text ?? "" });
}

const stateOf = ({ state, refining, stages }) => (refining ? "refining" : stages?.length ? `${state}, after ${stages.join(", ")}` : state);

function showStrips() {
  const { shown } = strips, most = (of) => Math.max(...shown.map((strip) => of(strip.latest)));
  $("length").textContent = most((rows) => rows.line_um)
    ? `${most((rows) => rows.final * rows.line_um / 1e6).toFixed(1)} m`
    : `${most((rows) => rows.final).toLocaleString()} px`;
  $("lines").textContent = `line ${most((rows) => rows.final).toLocaleString()}`;
  $("defect-count").textContent = shown.reduce((sum, strip) => sum + (strip.defects.at(-1)?.id ?? 0), 0).toLocaleString();
  $("waiting").textContent = most((rows) => rows.lines - rows.final).toLocaleString();
  $("belt-state").textContent = most((rows) => rows.stopped) ? "stopped" : most((rows) => rows.state === "open") ? "running" : "done";
  $("empty").textContent = most((rows) => rows.lines) ? "" : "Waiting for the first lines.";
  showDefects(shown);
}

function showFigures() {
  const fields = [...page.fields.values()], sum = (of) => fields.reduce((total, field) => total + of(field), 0);
  const points = sum((field) => field.latest.points), pixels = sum((field) => field.height * field.width);
  const spentS = sum(({ latest }) => latest.dwell_s ? latest.dwell_s + SETTLE_S * latest.points : latest.points / SPECTRA_PER_S);
  const savedS = DOT_MAPPING * pixels / SPECTRA_PER_S - spentS, shown = view.focus ?? newest, estimate = shown?.latest.estimate;
  $("points").textContent = points ? points.toLocaleString() : "–";
  $("share").textContent = points ? `points, ${percent(points / pixels)} of pixels` : "";
  $("saved").textContent = !points ? "–" : savedS < 120 ? `${Math.max(0, savedS).toFixed(0)} s` : `${(savedS / 60).toFixed(1)} min`;
  $("error").textContent = estimate ? percent(estimate.error) : "–";
  $("interval").textContent = estimate ? `95%: ${percent(estimate.low)} to ${percent(estimate.high)}` : "";
  $("error-field").textContent = shown ? `field ${shown.name}, against a full EDS map` : "";
  $("report").disabled = !(points || strips.all.size || sum((field) => field.latest.tiles)) || Boolean(lost) || Boolean($("report").ariaBusy);
  const members = [...fields, ...strips.all.values()];
  setOptions($("fields"), [["", `All (${members.length})`], ...members.map((field) => [field.name, `${field.name} (${stateOf(field.latest)})`])]);
  $("empty").textContent = lost && !fields.length ? "Start a worker with “semwire serve”. This page will find it."
    : page.run === null ? "No runs yet. Connect an instrument, or try “semwire replay FILE --endpoint URL --out DIR”."
    : !fields.length ? "This run has no fields yet. They appear as the instrument opens them."
    : !sum((field) => field.latest.tiles) ? "Waiting for the image."
    : !points && fields.every((field) => !field.outlines && !field.areas.subarray(1).some(Boolean)) ? "The image is here. The map appears with the first EDS points." : "";
  const onStrips = strips.all.has(strips.chosen) || (strips.all.size > 0 && !view.focus);
  document.body.classList.toggle("strips", onStrips);
  if (onStrips) showStrips();
  else showDefects(shown ? [shown] : []);
  phases.update();
  showAlert();
}

function showCurve() {
  const shown = view.focus ?? newest, key = `${page.run} ${shown?.name} ${shown?.history.length} ${innerHeight}`;
  if (key === plotted) return;
  plotted = key;
  if (shown?.history.length) plotError($("curve"), shown.history);
  else clearPlot($("curve"), "Appears after 20 audit points from adaptive sampling.");
}

async function poll() {
  try {
    const { model, read_only, values } = await (await api("status")).json();
    lost = values.disk_full ? "The worker’s disk is full, and it is refusing input." : null;
    page.readOnly = read_only;
    Object.assign($("worker"), { className: "", textContent: `Connected, model ${model}${read_only ? ", read-only key" : ""}` });
    $("rate").textContent = `${Math.round(values.points_per_second).toLocaleString()}/s`;
    $("latency").textContent = `${Math.round(1000 * values.latency_seconds)} ms from point to map`;
  } catch (error) {
    const who = error instanceof TypeError ? "The dashboard server" : "The worker";
    lost = `${who} is not answering. What you see is the last map received; the page will recover by itself.`;
    Object.assign($("worker"), { className: "lost", textContent: "Disconnected" });
    $("rate").textContent = "–";
    return;
  }
  const runs = await api("runs").then((response) => response.json(), () => null);
  if (!runs) return;
  setOptions($("runs"), runs.reverse().map((run) => [run.name, `${run.name} (${run.open_fields ? "live" : "stored"})`]));
  const kept = userChoseRun && runs.some((run) => run.name === page.run);
  const run = kept ? page.run : (runs.find((each) => each.open_fields) ?? runs[0])?.name ?? null;
  $("runs").value = run;
  if (run !== page.run || socket?.readyState === WebSocket.CLOSED) follow(run);
}

function restyle(event) {
  const layer = document.querySelector("[name=layer]:checked").value;
  page.style = { layer, measured: $("measured").checked, suggested: $("suggested").checked, opacity: Number($("opacity").value) };
  $("ramp").hidden = layer !== "confidence";
  if (event?.target !== $("opacity")) for (const field of page.fields.values()) field.paint(page.style);
  view.redraw();
}

$("tools").oninput = restyle;
$("fit").onclick = () => view.fit(view.focus);
$("fields").onchange = () => {
  strips.chosen = $("fields").value;
  view.fit(page.fields.get($("fields").value) ?? null);
};
$("runs").onchange = () => {
  userChoseRun = true;
  follow($("runs").value);
};
$("report").onclick = async () => {
  Object.assign($("report"), { ariaBusy: "true", disabled: true, textContent: "Preparing…" });
  await page.attempt(async () => {
    const href = URL.createObjectURL(await (await api("report", { run: page.run })).blob());
    Object.assign(document.createElement("a"), { href, download: `${page.run} report.zip` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
  Object.assign($("report"), { ariaBusy: null, textContent: "Download report" });
};
if (location.search) history.replaceState(null, "", location.pathname); // the token is in a cookie by now
restyle();
setInterval(showFigures, 250);
setInterval(showCurve, 1000);
(async () => {
  for (;; await sleep(1000)) await poll();
})();
