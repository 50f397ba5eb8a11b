// The two plots. Plotly reads tags in text, so whatever a user named is escaped.
const plain = (text) => text.replace(/[&<>]/g, (c) => `&#${c.charCodeAt(0)};`);

async function plot(element, traces, x, y, annotations = []) {
  if (!window.Plotly) await new Promise((loaded) => addEventListener("load", loaded));
  element.querySelector(":scope > p")?.remove();
  const axis = ({ title, ...rest }) => ({ gridcolor: "#2c3542", zeroline: false, title: { text: title, standoff: 2 }, ...rest });
  const layout = {
    margin: { l: 44, r: 6, t: 4, b: 32 }, paper_bgcolor: "#0000", plot_bgcolor: "#0000", showlegend: false, annotations,
    font: { color: "#a3aebd", size: 11 }, xaxis: axis(x), yaxis: axis({ rangemode: "tozero", ...y }),
    width: element.clientWidth, height: element.clientHeight,
  };
  await Plotly.react(element, traces, layout, { displayModeBar: false });
}

export function plotSpectrum(element, { x, y, peaks }, color) {
  const named = typeof x[0] === "string", shade = color === "#2b2b2b" ? "#a3aebd" : color;
  const trace = named
    ? { type: "bar", x: x.map(plain), y, marker: { color: shade } }
    : { x, y, mode: "lines", fill: "tozeroy", line: { color: shade, width: 1 } };
  const labels = peaks.map(([text, at, height]) => ({ text, x: at, y: height, showarrow: false, yshift: 8, font: { color: "#fff" } }));
  return plot(element, [trace], named ? { type: "category" } : { title: "keV" }, { title: "counts" }, labels);
}

export function plotError(element, history) {
  const line = (key, style) => ({ x: history.map((h) => h.points), y: history.map((h) => 100 * h[key]), name: key, mode: "lines", ...style });
  const traces = [
    line("low", { line: { width: 0 } }),
    line("high", { line: { width: 0 }, fill: "tonexty", fillcolor: "#6cb6ff33" }),
    line("error", { line: { color: "#6cb6ff", width: 2 }, mode: history.length > 1 ? "lines" : "markers" }),
  ];
  return plot(element, traces, { title: "points" }, { title: "% of pixels" });
}

export function clearPlot(element, hint) {
  window.Plotly?.purge(element);
  element.replaceChildren(Object.assign(document.createElement("p"), { textContent: hint }));
}
