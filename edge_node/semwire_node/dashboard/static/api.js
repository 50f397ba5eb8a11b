export const $ = (id) => document.getElementById(id);

/** GET with these parameters, or POST them as JSON. Throws the server's own message. */
export async function api(name, parameters = {}, method = "GET") {
  const response = await (method === "GET"
    ? fetch(`api/${name}?${new URLSearchParams(parameters)}`)
    : fetch(`api/${name}`, { method, body: JSON.stringify(parameters) }));
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).error ?? response.statusText);
  return response;
}

/** Make a select hold these [value, text] pairs, leaving it alone if it does: it may be open. */
export function setOptions(select, pairs) {
  const { value, options } = select;
  if (options.length === pairs.length && pairs.every(([key], i) => options[i].value === String(key))) {
    pairs.forEach(([, text], i) => options[i].text === text || (options[i].text = text));
    return;
  }
  select.replaceChildren(...pairs.map(([key, text]) => new Option(text, key)));
  if (pairs.some(([key]) => String(key) === value)) select.value = value;
}

export const percent = (share, digits = 1) => `${(100 * share).toFixed(digits)}%`;
