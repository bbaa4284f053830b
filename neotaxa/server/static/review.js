// Sends the page's forms to the API. Users' text only ever goes into textContent.
"use strict";

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const counted = (n, noun, plural = `${noun}s`) => `${n.toLocaleString("en")} ${n === 1 ? noun : plural}`;

function say(text, isFailure = false, button = null) {
  const line = document.createElement("p");
  line.className = isFailure ? "flag" : "notice";
  line.append(`${text[0].toUpperCase()}${text.slice(1)} `, button ?? "");
  one("#message").replaceChildren(line);
}

function fail(error) {
  const reload = Object.assign(document.createElement("button"), { textContent: "Reload" });
  reload.onclick = () => location.reload();
  say(`${error.message}.`, true, error.status === 409 ? reload : null);
}

// The message is shown by the page that follows.
function goOn(text, path) {
  sessionStorage.setItem("said", text);
  if (path && path !== location.pathname) location.assign(path);
  else location.reload();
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
  const warnings = (result.warnings ?? []).map((warning) => `Note: ${warning}.`);
  if (result.snapshot === null) start = "Nothing was changed.";
  if (result.skipped) warnings.unshift(`${counted(result.skipped, "row")} had been there already.`);
  return [start, born && `${born}.`, ...warnings].filter(Boolean).join(" ");
}

// Corrections

function labelsOf(form) {
  const rows = "answers" in form.dataset
    ? all("li[data-row]", form).map((li) => ({ row_id: li.dataset.row, class_name: one("input", li).value.trim() }))
    : all("[data-row]:checked", form).map((box) => ({ row_id: box.value, class_name: form.class_name.value.trim() }));
  return rows.filter((row) => row.class_name);
}

async function correct(form) {
  const { act, said, then } = form.dataset;
  const body = { snapshot: Number(document.body.dataset.snapshot) };
  if (act === "label") {
    Object.assign(body, { rows: labelsOf(form), repeats: true });
    if (!body.rows.length) throw new Error("choose at least one row and its class first");
  } else {
    for (const field of all("input[name]", form)) body[field.name] = (field.dataset.prefix ?? "") + field.value;
  }
  say("Working…");
  const result = await post(`/api/corrections/${act}`, body);
  unsaved = 0;
  goOn(told(said ?? `Labelled ${counted(result.rows, "row")}.`, result), then);
}

// Labelling from the keyboard

let unsaved = 0;

function answered(form) {
  for (const button of all("[data-pick]", form)) {
    button.setAttribute("aria-pressed", button.value === one("input", button.closest("li")).value);
  }
  unsaved = labelsOf(form).length;
  one("output", form).textContent = `${unsaved} of ${all("li", form).length} answered`;
}

function onKey(event) {
  const row = event.target.closest(".questions li");
  if (!row || event.ctrlKey || event.metaKey || event.altKey) return;
  const field = one("input", row);
  const next = () => (row.nextElementSibling ?? row).focus();
  const keys = event.target === field ? { Enter: next, Escape: () => row.focus() } : {
    0: () => { field.value = ""; answered(field.form); },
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

function onClick({ target }) {
  const pick = target.closest("[data-pick]");
  if (pick) {
    const row = pick.closest("li");
    one("input", row).value = pick.value;
    answered(pick.form);
    (row.nextElementSibling ?? row).focus();
  }
  if ("all" in target.dataset) for (const box of all("[data-row]", target.form)) box.checked = target.checked;
}

// Uploads and trials

async function watch() {
  const banner = one("#job");
  for (banner.hidden = false; ; await new Promise((resolve) => setTimeout(resolve, 300))) {
    const job = await (await call("/api/upload")).json();
    if (job?.state === "running") {
      one("span", banner).textContent = `${job.name}: ${job.step.toLowerCase()}. Corrections wait until it is done.`;
      if (job.done) one("progress", banner).value = job.done / job.total;
      else one("progress", banner).removeAttribute("value");
      continue;
    }
    banner.hidden = true;
    if (job?.state === "failed") throw new Error(`${job.error}. Nothing was changed; mend the file and upload it again`);
    return job && goOn(told(`Took ${counted(job.result.rows, "row")} from ${job.name}.`, job.result), "/");
  }
}

async function upload(form) {
  const [file] = form.file.files;
  if (file.size > Number(form.dataset.most)) throw new Error("this file is too large; send it in parts");
  const query = new URLSearchParams([...new FormData(form)].filter(([key, value]) => key !== "file" && value));
  query.set("name", file.name);
  say(`Sending ${file.name}…`);
  await call(`/api/upload?${query}`, { method: "POST", body: file });
  one("#message").replaceChildren();
  await watch();
}

const inBase64 = (file) => new Promise((resolve, reject) => {
  const reader = new FileReader();
  reader.onload = () => resolve(reader.result.split(",")[1]);
  reader.onerror = () => reject(reader.error);
  reader.readAsDataURL(file);
});

async function tryIt(form) {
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
  await work(form).catch(fail);
  form.ariaBusy = "false";
});
document.addEventListener("keydown", onKey);
document.addEventListener("click", onClick);
document.addEventListener("input", ({ target }) => target.closest("[data-answers]") && answered(target.form));
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());

// The server has escaped all that is in such a part.
for (const place of all("[data-load]")) {
  call(place.dataset.load).then(async (response) => { place.innerHTML = await response.text(); }, fail);
}
if (!one("#job").hidden) watch().catch(fail);
if (sessionStorage.getItem("said")) say(sessionStorage.getItem("said"));
sessionStorage.removeItem("said");
