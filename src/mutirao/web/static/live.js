// A page stays current by fetching itself again whenever its project's log grows.
import { morph } from "./morph.js";

const PAUSE_MS = 150;
let asked = 0;
let shown = 0;
let isScheduled = false;
let isStale = false;
let pause = PAUSE_MS;

const isAtEnd = () => innerHeight + scrollY >= document.documentElement.scrollHeight - 80;
const announce = (element) => element.dispatchEvent(new Event("updated", { bubbles: true }));

function keepingEnd(change) {
  const follows = document.body.dataset.thread && isAtEnd();
  change();
  if (follows) scrollTo(0, document.documentElement.scrollHeight);
}

export async function refresh() {
  const turn = ++asked;
  const response = await fetch(location.pathname + location.search);
  if (response.redirected || [403, 404].includes(response.status)) return location.reload();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (turn < shown || !page.getElementById("live")) return;
  shown = turn;
  document.title = page.title;
  document.body.dataset.csrf = page.body.dataset.csrf;
  keepingEnd(() => morph(document.getElementById("live"), page.getElementById("live")));
  announce(document.getElementById("live"));
  loadVisibleParts();
}

// One request at a time, and a page that is slow to make is asked for less often.
async function schedule() {
  isStale = true;
  if (isScheduled) return;
  isScheduled = true;
  while (isStale) {
    await new Promise((done) => setTimeout(done, pause));
    isStale = false;
    const began = performance.now();
    await refresh().catch(() => {}); // the stream shows that the server has gone
    pause = Math.min(2000, Math.max(PAUSE_MS, 8 * (performance.now() - began)));
  }
  pause = PAUSE_MS;
  isScheduled = false;
}

function showDraft(text) {
  keepingEnd(() => document.querySelector("[data-draft]")?.replaceChildren(...(text ? [text] : [])));
  if (shown < asked) schedule(); // the page that is on its way may be older than these words
}

export function followEvents() {
  const { thread } = document.body.dataset;
  let { cursor } = document.body.dataset;
  let source;
  function connect() {
    source?.close();
    if (document.hidden) return; // a browser allows a host six connections in all
    source = new EventSource(`/stream?${new URLSearchParams({ brief: true, after: cursor, ...(thread && { thread }) })}`);
    source.onmessage = (event) => {
      cursor = event.lastEventId;
      schedule();
    };
    source.onopen = () => {
      if (document.body.classList.contains("offline")) schedule();
      document.body.classList.remove("offline");
    };
    source.onerror = () => {
      document.body.classList.add("offline");
      if (source.readyState !== EventSource.CLOSED) return;
      schedule(); // it was refused, so the session may have ended
      setTimeout(connect, 3000);
    };
    source.addEventListener("draft", ({ data }) => showDraft(JSON.parse(data).text));
  }
  document.addEventListener("visibilitychange", connect);
  connect();
  document.querySelector(".tabs [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
  if (thread && !location.search) scrollTo(0, document.documentElement.scrollHeight);
}

async function load(part) {
  part.loadedFrom = part.dataset.load;
  const html = await fetch(part.dataset.load, { redirect: "error" })
    .then((response) => response.ok && response.text())
    .catch(() => {});
  part.innerHTML = html || "This could not be loaded."; // our own escaped markup
  if (!html) part.loadedFrom = null; // the next update tries again
  announce(part);
}

function loadVisibleParts() {
  for (const part of document.querySelectorAll("[data-load]")) {
    if (part.loadedFrom !== part.dataset.load && !part.closest("details:not([open]), dialog:not([open])")) load(part);
  }
}

// The slow parts of a page are fetched once they are in view. A fresh one is fetched each time that it is opened.
export function loadParts() {
  const opened = ({ target }) => {
    for (const part of target.open ? target.querySelectorAll(":scope > [data-fresh]") : []) {
      part.loadedFrom = null;
      part.replaceChildren();
    }
    loadVisibleParts();
  };
  document.addEventListener("toggle", opened, true);
  loadVisibleParts();
}
