// Every form names an API request in data-api, and its fields become that request's JSON.
import { refresh } from "./live.js";
import { toast, toastAfterNavigation } from "./toasts.js";

function read(form) {
  const body = {};
  for (const field of form.elements) {
    const isUnticked = ["radio", "checkbox"].includes(field.type) && !field.checked;
    const { lines, evenEmpty, line } = field.dataset;
    if (!field.name || isUnticked || (!field.value && lines === undefined && evenEmpty === undefined)) continue;
    const [name, key] = field.name.split(".");
    // A page spells out control characters, so a command that was not edited must not be sent back.
    if (field.matches("textarea[data-even-empty]") && field.value === field.defaultValue) continue;
    let value = field.type === "number" ? field.valueAsNumber : field.value;
    if (lines !== undefined) value = value.split("\n").filter((text) => text.trim());
    if (line) (body[name] ??= []).push({ ...JSON.parse(line), text: value });
    else if (key) (body[name] ??= {})[key] = value;
    else body[name] = value;
  }
  return body;
}

function send(form) {
  const [method, route] = form.dataset.api.split(" ");
  const headers = { "X-CSRF-Token": document.body.dataset.csrf };
  const { file: _, pasted = "", ...fields } = read(form);
  const path = route.replace(/\{(\w+)\}/g, (_, name) => {
    const value = encodeURIComponent(fields[name]);
    delete fields[name];
    return value;
  });
  const file = form.elements.file && (form.elements.file.files[0] ?? new File([pasted], "The pasted list"));
  if (file) return fetch(`${path}?${new URLSearchParams({ name: file.name, ...fields })}`, { method, headers, body: file });
  return fetch(path, { method, headers: { ...headers, "Content-Type": "application/json" }, body: JSON.stringify(fields) });
}

function destination(then, result) {
  if (then === "follow") return `/app/projects/${result.project}${result.thread ? `/threads/${result.thread}` : ""}`;
  if (then !== "next") return then;
  const next = new URLSearchParams(location.search).get("next");
  return next?.startsWith("/app/") ? next : "/app";
}

async function succeed(form, result) {
  const { then, reveal, saved } = form.dataset;
  const notes = result.notes ?? (saved === undefined ? [] : [saved || "Saved."]);
  // On the document, since an update may have taken the form out of the page meanwhile.
  document.dispatchEvent(new CustomEvent("sent", { detail: { source: form, result } }));
  form.closest("dialog")?.close();
  if (then) {
    toastAfterNavigation(notes);
    location.assign(destination(then, result));
    return;
  }
  notes.forEach((note) => toast(note));
  // A composer is emptied at once, for the next message. Saved settings wait for their new values.
  if (saved === undefined) form.reset();
  await refresh().catch(() => {}); // the request itself succeeded
  if (saved !== undefined) form.reset();
  if (reveal) {
    const dialog = document.getElementById("secret");
    dialog.querySelector("input").value = result[reveal];
    dialog.showModal();
    dialog.querySelector("input").select();
  }
}

// Typing a list drops the chosen file, but a file never discards what was typed.
function refuseTwoUploads({ target }) {
  const { file, pasted } = target.form?.elements ?? {};
  if (target === pasted && pasted.value.trim()) file.value = "";
  pasted?.setCustomValidity(file.files.length && pasted.value.trim() ? "Import the file or this list, not both." : "");
}

// Beside the fields where the form has room, since it may name a line to mend.
function showRefusal(form, text) {
  const place = form.querySelector("[data-refusal]");
  if (place && form.checkVisibility()) place.textContent = text;
  else toast(text, "red");
}

export function submitToApi() {
  document.addEventListener("input", refuseTwoUploads);
  const pending = new WeakSet();
  document.addEventListener("submit", async (event) => {
    const form = event.target;
    event.preventDefault();
    if (pending.has(form) || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
    pending.add(form);
    form.ariaBusy = "true";
    document.querySelectorAll(".toast.red").forEach((old) => old.remove());
    form.querySelector("[data-refusal]")?.replaceChildren();
    try {
      const response = await send(form);
      const result = await response.json().catch(() => ({}));
      if (response.ok) await succeed(form, result);
      else showRefusal(form, result.detail ?? `The server failed (${response.status}).`);
    } catch {
      showRefusal(form, "The server cannot be reached. What you typed is still here.");
    } finally {
      pending.delete(form);
      form.ariaBusy = null;
    }
  });
}
