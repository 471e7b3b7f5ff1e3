"use strict";

const ROWS_TO_A_PAGE = 25;
const FINDINGS_AT_A_TIME = 20;

const data = JSON.parse(document.getElementById("data").textContent);
const pictures = document.querySelectorAll("template.picture");
const { texts } = data;
const number = new Intl.NumberFormat("en-US").format;

/** Strings become text nodes, so no name is ever read as markup. */
function element(tag, properties, ...children) {
  const result = Object.assign(document.createElement(tag), properties);
  result.append(...children);
  return result;
}

/** Returns a function that shows a list in a section, a page at a time. */
function paged(section, render, noun) {
  const [rows, range, previous, next] = [".rows", ".range", ".previous", ".next"].map(
    (selector) => section.querySelector(selector),
  );
  let items = [];
  let first = 0;
  function show(start) {
    first = start;
    const end = Math.min(first + ROWS_TO_A_PAGE, items.length);
    rows.replaceChildren(...items.slice(first, end).map(render));
    range.textContent = items.length
      ? `${number(first + 1)}–${number(end)} of ${number(items.length)}`
      : `No ${noun}`;
    previous.disabled = first === 0;
    next.disabled = end === items.length;
  }
  previous.onclick = () => show(first - ROWS_TO_A_PAGE);
  next.onclick = () => show(first + ROWS_TO_A_PAGE);
  return (list) => {
    items = list;
    show(0);
  };
}

/** Returns whether each of `texts` has what a search box holds. */
function matching(search) {
  const wanted = search.value.trim().toLowerCase();
  return texts.map((text) => text.toLowerCase().includes(wanted));
}

function findingView([message, help, line, picture], path) {
  const words = element("div", {}, element("p", { className: "message" }, texts[message]));
  if (line) words.append(element("p", { className: "aside code" }, `line ${line}`));
  if (texts[help]) words.append(element("p", { className: "help" }, texts[help]));
  const view = element("div", { className: "finding" }, words);
  if (picture !== null) {
    const figure = element("figure", {}, pictures[picture].content.cloneNode(true));
    const source = data.pictureSources[picture];
    if (source !== path) {
      figure.append(element("figcaption", {}, `From ${texts[source]}, of the same structure`));
    }
    view.append(figure);
  }
  return view;
}

function groupView([check, path, size, findings]) {
  const [severity, id] = data.checks[check];
  const summary = element(
    "summary",
    {},
    element("span", { className: `badge ${severity}` }, severity),
    element("span", { className: "code check" }, id),
    element("span", { className: "code path" }, texts[path]),
    element("span", { className: "n" }, size > 1 ? `×${number(size)}` : ""),
    element("span", { className: "first" }, findings.length ? texts[findings[0][0]] : ""),
  );
  const rest = element("p", { className: "aside rest" });
  const view = element("details", {}, summary, rest);
  let shown = 0;
  function showMore() {
    const batch = findings.slice(shown, shown + FINDINGS_AT_A_TIME);
    rest.before(...batch.map((finding) => findingView(finding, path)));
    shown += batch.length;
    rest.replaceChildren(
      shown < findings.length
        ? element("button", { onclick: showMore }, `${number(findings.length - shown)} more`)
        : shown < size
          ? `${number(size - shown)} not on this page`
          : "",
    );
  }
  view.addEventListener("toggle", showMore, { once: true });
  return view;
}

/** Returns a function that narrows the findings to a severity or a check, and to a file. */
function setUpFindings(section) {
  const [search, select, chip] = ["input", "select", ".chip"].map((s) => section.querySelector(s));
  const show = paged(section, groupView, "findings");
  let file = null;
  function update() {
    const found = matching(search);
    const chosen = data.checks.map(([severity], i) => ["", severity, `${i}`].includes(select.value));
    chip.hidden = file === null;
    chip.textContent = `${texts[file]} ✕`;
    show(
      data.groups.filter(
        ([check, path, , findings]) =>
          chosen[check] &&
          (file === null || path === file) &&
          (found[path] || findings.some(([message]) => found[message])),
      ),
    );
  }
  search.oninput = select.onchange = update;
  chip.onclick = () => {
    file = null;
    update();
  };
  update();
  return (choice, path) => {
    [search.value, select.value, file] = ["", choice, path];
    update();
  };
}

function readModels() {
  const copies = new Map();
  for (const [, , structure] of data.models) copies.set(structure, (copies.get(structure) ?? 0) + 1);
  return data.models.map(([path, format, structure, ops, parameters, errors, warnings, notes]) => ({
    ids: { path, format, structure },
    path: texts[path],
    format: texts[format],
    structure: texts[structure],
    copies: copies.get(structure),
    ops,
    parameters,
    errors,
    warnings,
    notes,
  }));
}

function setUpModels(section, narrowFindings) {
  const [search, distinct] = section.querySelectorAll("input");
  const headers = [...section.querySelectorAll("th")];
  const compareTexts = new Intl.Collator("en", { numeric: true }).compare;
  const models = readModels();

  function row(model) {
    const cell = (className, content) => element("td", { className }, content);
    const showCopies = () => {
      [search.value, distinct.checked] = [model.structure, false];
      update();
    };
    const count = (severity) => {
      const onclick = () => narrowFindings(severity, model.ids.path);
      const total = model[`${severity}s`];
      const link = element("a", { href: "#findings", className: severity, onclick }, number(total));
      return total ? cell("n", link) : cell("n aside", "0");
    };
    const structure = model.structure.slice(0, 8);
    return element(
      "tr",
      {},
      cell("code path", model.path),
      cell("", model.format),
      cell("code", element("a", { href: "#models", onclick: showCopies }, structure)),
      cell(model.copies > 1 ? "n" : "n aside", number(model.copies)),
      cell("n", number(model.ops)),
      cell("n", model.parameters === null ? "?" : number(model.parameters)),
      ...["error", "warning", "note"].map(count),
    );
  }

  const show = paged(section, row, "models");
  function update() {
    const found = matching(search);
    const seen = new Set();
    const isNew = (model) => !seen.has(model.structure) && seen.add(model.structure);
    const kept = models.filter((model) => Object.values(model.ids).some((text) => found[text]));
    show(distinct.checked ? kept.filter(isNew) : kept);
  }

  function sortBy(header) {
    const { key } = header.dataset;
    const isNumber = header.classList.contains("n");
    const descends = header.ariaSort ? header.ariaSort === "ascending" : isNumber;
    const compare = isNumber ? (a, b) => (a ?? -1) - (b ?? -1) : compareTexts;
    models.sort((a, b) => compare(a[key], b[key]) * (descends ? -1 : 1));
    for (const other of headers) other.ariaSort = null;
    header.ariaSort = descends ? "descending" : "ascending";
    update();
  }

  for (const header of headers) header.onclick = () => sortBy(header);
  search.oninput = distinct.onchange = update;
  sortBy(headers.find((header) => header.dataset.key === "errors"));
}

const narrowFindings = setUpFindings(document.getElementById("findings"));
setUpModels(document.getElementById("models"), narrowFindings);
for (const link of document.querySelectorAll("[data-check]")) {
  link.onclick = () => narrowFindings(link.dataset.check, null);
}
