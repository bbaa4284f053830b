// Sends the page's forms to the API. Users' text only ever goes into textContent.
"use strict";

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const counted = (n, noun, plural = `${noun}s`) => `${n.toLocaleString("en")} ${n === 1 ? noun : plural}`;

function button(text, act) {
  return Object.assign(document.createElement("button"), { type: "button", textContent: text, onclick: act });
}

const hush = () => one("#message").replaceChildren();
const reloading = () => button("Reload", () => location.reload());

function say(text, isFailure = false, ...buttons) {
  const line = document.createElement("p");
  line.className = isFailure ? "flag" : "notice";
  line.append(`${text[0].toUpperCase()}${text.slice(1)}`, ...buttons, button("Close", hush));
  one("#message").replaceChildren(line);
}

// The library's messages name flags, for which this page has fields.
function inPageTerms(message) {
  return message.replace(/--([a-z-]+)/g, (_, flag) => {
    const label = one(`label [name="${flag.replaceAll("-", "_")}"]`)?.closest("label").firstChild.textContent.trim();
    return label ? `the field “${label}”` : { into: "the number of parts" }[flag] ?? flag.replaceAll("-", " ");
  });
}

function fail(error) {
  say(`${inPageTerms(error.message)}.`, true, ...(error.status === 409 ? [reloading()] : []));
}

// The message is shown by the page that follows. Until that comes, this one takes no more.
function goOn(text, path) {
  sessionStorage.setItem("said", text);
  if (path && path !== location.pathname) location.assign(path);
  else location.reload();
  return new Promise((resolve) => addEventListener("pageshow", resolve, { once: true }));
}

async function call(path, options = {}) {
  const headers = { ...options.headers, "neotaxa-key": localStorage.getItem("key") };
  let response;
  try {
    response = await fetch(path, { ...options, headers });
  } catch {
    throw new Error("the server does not answer; start `neotaxa serve` again, and open its link");
  }
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: "the server failed; see its log" }));
  throw Object.assign(new Error(detail), { status: response.status });
}

async function post(path, body) {
  const headers = { "content-type": "application/json" };
  return (await call(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

function told(start, result) {
  const born = result.new_classes?.length ? counted(result.new_classes.length, "new class", "new classes") : "";
  const notes = (result.warnings ?? []).map((warning) => `Note: ${inPageTerms(warning)}.`);
  if (result.snapshot === null) start = "Nothing was changed.";
  if (result.skipped) notes.unshift(`${counted(result.skipped, "row")} had been there already.`);
  if (result.stale?.length) {
    notes.unshift(`Not saved: ${counted(result.stale.length, "marked row")}, since the row or its class has changed. Look again.`);
  }
  return [start, born && `${born}.`, ...(result.remarks ?? []), ...notes].filter(Boolean).join(" ");
}

// What is typed or ticked stays in the tab until it is saved. Each draft names its row or class,
// and has the class that its row had, so that it never lands on another.

const DRAFTS = `drafts ${document.body.dataset.model} ${location.pathname}`;
const drafts = JSON.parse(sessionStorage.getItem(DRAFTS) ?? "{}");
const storeDrafts = () => sessionStorage.setItem(DRAFTS, JSON.stringify(drafts));
const valueOf = (field) => (field.type === "checkbox" ? field.checked : field.value);
const classIds = new Map(all("#names option").map((option) => [option.value, Number(option.dataset.id)]));

function keep(field) {
  const value = valueOf(field), was = Number(field.closest("[data-was]")?.dataset.was);
  if (value) drafts[field.dataset.draft] = { value, was, id: classIds.get(field.value.trim()) };
  else delete drafts[field.dataset.draft];
  field.closest(".stale")?.classList.remove("stale");
  storeDrafts();
}

function restoreDrafts() {
  for (const field of all("[data-draft]")) {
    const draft = drafts[field.dataset.draft], row = field.closest("[data-was]");
    if (!draft) continue;
    field[field.type === "checkbox" ? "checked" : "value"] = draft.value;
    field.closest("details")?.setAttribute("open", "");
    const hasMoved = row && draft.was !== Number(row.dataset.was);
    if (row && (hasMoved || draft.id !== classIds.get(field.value.trim()))) row.closest("li").classList.add("stale");
  }
  const form = one("[data-answers]"), asked = new URLSearchParams(location.search).get("keep") ?? "";
  if (form) answered(form);
  if (location.pathname !== "/suggestions") return;
  const answers = Object.keys(drafts).map((key) => key.slice("row ".length));
  if (answers.some((id) => !one(`[data-row="${CSS.escape(id)}"]`) && !asked.includes(id))) {
    location.replace(`?${new URLSearchParams({ keep: answers })}`);
    return true;
  }
  if (asked) history.replaceState(null, "", location.pathname);
}

// Corrections

function labelsOf(form) {
  const fields = "answers" in form.dataset ? all("li input", form) : all("[data-row]:checked", form);
  return fields.map((field) => {
    const { row, was } = field.closest("[data-row]").dataset;
    const name = (form.class_name ?? field).value.trim();
    return { row_id: row, class_name: name, was: Number(was), class_id: classIds.get(name) };
  }).filter((row) => row.class_name);
}

// Returns whether it has asked, since a name that no class has may be a typo.
function asksAbout(form, rows) {
  const fresh = [...new Set(rows.filter((row) => row.class_id === undefined).map((row) => row.class_name))];
  if (fresh.includes("-1")) throw new Error("-1 is no class; “Discard as noise” on a class's page gives its rows none");
  const listed = fresh.map((name) => `“${name}”`).join(", ");
  if (!fresh.length || form.dataset.agreed === listed) return false;
  const plain = (name) => name.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");
  const like = [...classIds.keys()].find((known) => fresh.some((name) => plain(known).includes(plain(name))));
  const create = button("Create and save", () => { form.dataset.agreed = listed; form.requestSubmit(); });
  say(`No class is called ${listed}.${like ? ` There is “${like}”.` : ""}`, true, create);
  create.focus();
  return true;
}

async function correct(form) {
  const { act, said, then } = form.dataset;
  let body = { snapshot: Number(document.body.dataset.snapshot) };
  if (act === "label") {
    body = { rows: labelsOf(form), repeats: true, adopt: "answers" in form.dataset };
    if (!body.rows.length) throw new Error("choose at least one row and its class first");
    if (asksAbout(form, body.rows)) return;
  } else {
    for (const field of all("input[name]", form)) body[field.name] = (field.dataset.prefix ?? "") + field.value;
  }
  const sent = all("[data-draft]", form).map((field) => [field, valueOf(field)]);
  say("Working…");
  const result = await post(`/api/corrections/${act}`, body);
  for (const [field, value] of sent) {
    const isLeft = result.stale?.length && result.stale.includes(field.closest("[data-row]")?.dataset.row ?? result.stale[0]);
    if (valueOf(field) === value && !isLeft) delete drafts[field.dataset.draft];
  }
  storeDrafts();
  await goOn(told(said ?? `Labelled ${counted(result.rows, "row")}.`, result), then);
}

// Labelling from the keyboard

function answered(form) {
  for (const button of all("[data-pick]", form)) {
    button.setAttribute("aria-pressed", button.value === one("input", button.closest("li")).value);
  }
  one("output", form).textContent = `${labelsOf(form).length} of ${all("li", form).length} answered`;
}

function onKey(event) {
  const row = event.target.closest(".questions li");
  if (!row || event.ctrlKey || event.metaKey || event.altKey) return;
  const field = one("input", row);
  const next = () => (row.nextElementSibling ?? row).focus();
  const keys = event.target === field ? { Enter: next, Escape: () => row.focus() } : {
    0: () => { field.value = ""; keep(field); answered(field.form); },
    1: () => one('[data-pick="1"]', row)?.click(),
    2: () => one('[data-pick="2"]', row)?.click(),
    3: () => field.select() ?? field.focus(),
    ArrowDown: next,
    ArrowUp: () => row.previousElementSibling?.focus(),
    s: () => field.form.requestSubmit(),
  };
  if (!Object.hasOwn(keys, event.key)) return;
  event.preventDefault();
  keys[event.key]();
}

function onClick(event) {
  const { target } = event;
  // The second click of a double one may land on the page that the first has brought.
  if (event.detail > 1 && target.closest("form[data-act] button:not([data-pick])")) return event.preventDefault();
  const pick = target.closest("[data-pick]");
  if (pick) {
    const row = pick.closest("li");
    one("input", row).value = pick.value;
    keep(one("input", row));
    answered(pick.form);
    (row.nextElementSibling ?? row).focus();
  }
  for (const box of "all" in target.dataset ? all("[data-row]", target.form) : []) {
    box.checked = target.checked;
    keep(box);
  }
}

// Uploads and trials

// Returns the upload when it has ended.
async function watched() {
  const banner = one("#job");
  try {
    for (banner.hidden = false; ; await new Promise((resolve) => setTimeout(resolve, 300))) {
      const job = await (await call("/api/upload")).json();
      if (job?.state === "failed") throw new Error(`${job.error}. Nothing was changed; mend the file and upload it again`);
      if (job?.state !== "running") return job;
      one("span", banner).textContent = `${job.name}: ${job.step.toLowerCase()}. Corrections wait until it is done.`;
      if (job.done) one("progress", banner).value = job.done / job.total;
      else one("progress", banner).removeAttribute("value");
    }
  } finally {
    banner.hidden = true;
  }
}

const taken = (job) => told(`Took ${counted(job.result.rows, "row")} from ${job.name}.`, job.result);

// The server has escaped all that is in such a part.
async function load(place, path) {
  place.innerHTML = await (await call(path)).text();
}

async function upload(form, submitter) {
  const [file] = form.file.files;
  if (file.size > Number(form.dataset.most)) throw new Error("this file is too large; send it in parts");
  const isChosen = ([key, value]) => key !== "file" && value && value !== (form[key].type === "number" && form[key].defaultValue);
  const query = new URLSearchParams([...new FormData(form, submitter)].filter(isChosen));
  query.set("name", file.name);
  one("#preview").replaceChildren();
  say(`Sending ${file.name}…`);
  await call(`/api/upload?${query}`, { method: "POST", body: file });
  hush();
  const job = await watched();
  if (!query.has("dry_run")) {
    for (const field of all("[data-draft]", form)) delete drafts[field.dataset.draft];
    storeDrafts();
    return job && goOn(taken(job), "/");
  }
  await load(one("#preview"), "/preview");
  one("#preview").scrollIntoView();
}

const inBase64 = (file) => new Promise((resolve, reject) => {
  const reader = new FileReader();
  reader.onload = () => resolve(reader.result.split(",")[1]);
  reader.onerror = () => reject(reader.error);
  reader.readAsDataURL(file);
});

async function tryIt(form) {
  one("#answer").textContent = "";
  hush();
  const body = form.image ? { images: [await inBase64(form.image.files[0])] } : { texts: [form.text.value] };
  const [row] = (await post("/api/predict", { ...body, reject: true })).rows;
  const best = `${row.class_name}, ${Math.round(100 * row.confidence)}% sure.`;
  const next = row.runner_up_name && ` The nearest other class is ${row.runner_up_name}.`;
  one("#answer").textContent = (row.class_id < 0 ? "No class fits." : best) + next;
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  const work = form.dataset.act ? correct : { upload, try: tryIt }[form.id];
  if (!work) return;
  event.preventDefault();
  if (form.ariaBusy === "true") return;
  form.ariaBusy = "true";
  await work(form, event.submitter).catch(fail);
  form.ariaBusy = "false";
});
document.addEventListener("keydown", onKey);
document.addEventListener("click", onClick);
document.addEventListener("input", ({ target }) => {
  if (target.dataset.draft) keep(target);
  if (target.closest("[data-answers]")) answered(target.form);
});
new ResizeObserver(([{ target }]) => {
  document.documentElement.style.setProperty("--message", `${target.offsetHeight}px`);
}).observe(one("#message"));

if (!restoreDrafts()) {
  for (const place of all("[data-load]")) load(place, place.dataset.load).catch(fail);
  // Another tab's upload, which must not take this one away from its work.
  if (!one("#job").hidden) {
    watched().then((job) => job?.result.snapshot && say(taken(job), false, reloading()), fail);
  }
  if (sessionStorage.getItem("said")) say(sessionStorage.getItem("said"));
  sessionStorage.removeItem("said");
}
