// The demo page. Texts and labels are inserted only as text nodes, never as markup.
// Whitespace, and invisible control and format characters.
const BLANK_TEXT_PATTERN = /^[\s\p{Cc}\p{Cf}]*$/u;
const TIMEOUT_MILLISECONDS = 180_000;
// Word weights are scaled by at least this, so that uniformly tiny weights do not look strong.
const MIN_WEIGHT_SCALE = 0.05;
const MAX_HIGHLIGHT_OPACITY = 0.6;

const getElement = (id) => document.getElementById(id);
const formatPercent = (fraction) => `${(100 * fraction).toFixed(1)}%`;
const labelNames = JSON.parse(getElement("table").dataset.names);
// Null unless the model is multi-label.
const thresholds = JSON.parse(getElement("table").dataset.thresholds);
// The translated descriptions of failures.
const causes = getElement("cause").dataset;
// The body and the `AbortController` of the request that is running, or whose result is shown.
let currentRequest = null;

/** Create a `tag` element with these DOM `properties` and `children`. */
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Show the predicted `labels`, most probable first, each with its value in `probabilities`. */
function renderLabels(labels, probabilities) {
  const [topLabel, ...otherLabels] = labels;
  getElement("label").textContent = topLabel;
  getElement("confidence").textContent = formatPercent(probabilities[topLabel]);
  const nodes = otherLabels.flatMap((label) => [
    ", ",
    createElement("span", {}, `${label} ${formatPercent(probabilities[label])}`),
  ]);
  getElement("rest").replaceChildren(...nodes.slice(1));
  getElement("others").hidden = otherLabels.length === 0;
  getElement("answer").hidden = labels.length === 0;
  getElement("none").hidden = labels.length > 0;
}

/** Show `words`, each highlighted by the sign and the magnitude of its attribution weight. */
function renderWords(words) {
  getElement("unweighed").hidden = words.every(({ weighed }) => weighed);
  const scale = Math.max(MIN_WEIGHT_SCALE, ...words.map(({ weight }) => Math.abs(weight)));
  const nodes = words.flatMap(({ word, weight, weighed }) => {
    if (!weighed) return [createElement("span", { className: "unweighed" }, word), " "];
    const className = weight < 0 ? "against" : "for";
    const span = createElement("span", { className, title: weight.toFixed(3) }, word);
    span.style.setProperty("--strength", (MAX_HIGHLIGHT_OPACITY * Math.abs(weight)) / scale);
    return [span, " "];
  });
  getElement("words").replaceChildren(...nodes);
}

/** Show a table of all `probabilities`, with the predicted `labels` first. */
function renderProbabilities(probabilities, labels) {
  const isPredicted = (label) => labels.includes(label);
  const ranked = Object.entries(probabilities).sort(
    ([labelA, valueA], [labelB, valueB]) => isPredicted(labelB) - isPredicted(labelA) || valueB - valueA,
  );
  const rows = ranked.map(([label, probability]) => {
    const row = createElement(
      "tr",
      { className: isPredicted(label) ? "chosen" : "" },
      createElement("th", { scope: "row" }, label, thresholds && isPredicted(label) ? " ✓" : ""),
      createElement("td", {}, createElement("progress", { value: probability })),
      createElement("td", {}, formatPercent(probability)),
    );
    if (thresholds) {
      row.append(createElement("td", {}, formatPercent(thresholds[labelNames.indexOf(label)])));
    }
    return row;
  });
  getElement("probabilities").replaceChildren(...rows);
}

/** Show the element with the id `state` and hide those of the other states, or all for null. */
function showState(state) {
  for (const id of ["busy", "prompt", "error", "result"]) getElement(id).hidden = id !== state;
}

/** Show one prediction from a /predict response. */
function renderPrediction({ labels, probabilities, truncated, words }) {
  renderLabels(labels, probabilities);
  getElement("truncated").hidden = !truncated;
  renderWords(words);
  renderProbabilities(probabilities, labels);
  showState("result");
}

function renderError(cause) {
  getElement("cause").textContent = cause;
  showState("error");
}

/** Return the JSON body of a request for the current values of the form. */
function serializeForm() {
  const context = getElement("context");
  return JSON.stringify({
    texts: [getElement("text").value],
    contexts: context ? [context.value] : undefined,
    min_confidence: Number(getElement("min_confidence").value),
    explain: true,
  });
}

/** Post `body`, and resolve to `{ prediction }` or to the `{ cause }` of the failure. */
async function fetchPrediction(body, signal) {
  const timeoutSignal = AbortSignal.timeout(TIMEOUT_MILLISECONDS);
  let response;
  try {
    response = await fetch("predict", {
      method: "POST",
      headers: { "Content-Type": "application/json", "Accept-Language": document.documentElement.lang },
      body,
      signal: AbortSignal.any([signal, timeoutSignal]),
    });
    const { predictions, detail } = await response.json();
    if (response.ok && predictions?.length) return { prediction: predictions[0] };
    if (typeof detail === "string") return { cause: detail };
  } catch {
    if (timeoutSignal.aborted) return { cause: causes.timeout };
    if (!response) return { cause: causes.unreachable };
  }
  return { cause: causes.unexpected.replace("{status}", response.status) };
}

function cancelRequest() {
  currentRequest?.controller.abort();
  currentRequest = null;
  showState(null);
}

getElement("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  cancelRequest();
  if (BLANK_TEXT_PATTERN.test(getElement("text").value)) {
    getElement("text").focus();
    return showState("prompt");
  }
  if (!getElement("min_confidence").checkValidity()) return renderError(causes.confidence);
  const body = serializeForm();
  const controller = new AbortController();
  currentRequest = { body, controller };
  showState("busy");
  const { prediction, cause } = await fetchPrediction(body, controller.signal);
  if (controller.signal.aborted) return;
  if (prediction) renderPrediction(prediction);
  else renderError(cause);
});

// An edit outdates the result. An IME also fires `input` when it commits an unchanged syllable.
getElement("form").addEventListener("input", () => {
  if (serializeForm() !== currentRequest?.body) cancelRequest();
});

getElement("form").addEventListener("keydown", (event) => {
  // Enter also commits a Hangul syllable that the IME is still composing.
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    getElement("form").requestSubmit();
  }
});
