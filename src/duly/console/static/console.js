// Pages work without this. It adds refreshing, countdowns, dialogs and the playground's answers as you type.
"use strict";

const REFRESH_MS = 2000;
const TYPING_MS = 80;
const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
const $ = (selector) => document.querySelector(selector);
let skew = 0; // The app's clock less the browser's.
let latest = 0; // Numbers the fetches, so that a slow answer cannot replace a newer one.

// Before the first paint, so that the other theme never flashes.
document.documentElement.dataset.theme = localStorage.getItem("duly-theme") ?? "";

function relative(milliseconds) {
  const seconds = Math.abs(Math.ceil(milliseconds / 1000));
  if (seconds === 0) return "now";
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  const [unit, size] = UNITS[first];
  const amount = `${Math.floor(seconds / size).toLocaleString("en")} ${unit}`;
  if (milliseconds < 0) return `${amount} ago`;
  const [lesser, lesserSize] = UNITS[first + 1] ?? ["", Infinity];
  const rest = Math.floor((seconds % size) / lesserSize);
  return rest ? `in ${amount} ${rest} ${lesser}` : `in ${amount}`;
}

function countDown(root = document) {
  for (const time of root.querySelectorAll("time.relative")) {
    const text = relative(Date.parse(time.dateTime) - Date.now() - skew);
    if (time.textContent !== text) time.textContent = text;
  }
}

function setClock(main) {
  skew = Date.parse(main.dataset.now) - Date.now();
  countDown(main);
}

// Makes `old` like `fresh` in place, which keeps focus, selection, scrolling and what was typed or unfolded.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element)) return void (old.nodeValue = fresh.nodeValue);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const spares = Map.groupBy(old.childNodes, keyOf);
  const children = [...fresh.childNodes].map((child) => {
    const twin = spares.get(keyOf(child))?.shift();
    if (twin) morph(twin, child);
    return twin ?? child;
  });
  for (const unused of [...spares.values()].flat()) unused.remove();
  // Moving a node drops its focus, so the others are put in order around the one that has it.
  const focused = children.find((child) => child.contains(document.activeElement));
  let next = old.firstChild;
  for (const child of children) {
    if (child === next || child === focused) next = child.nextSibling;
    else old.insertBefore(child, next);
  }
}

async function fetchMain(url) {
  try {
    const response = await fetch(url, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(40000) });
    if (response.status === 401) location.reload();
    const main = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("#main");
    $("#offline").hidden = Boolean(main);
    return main;
  } catch {
    $("#offline").hidden = false;
    return null;
  }
}

async function show(url) {
  const number = ++latest;
  const main = await fetchMain(url);
  if (!main || number !== latest) return;
  document.title = main.ownerDocument.title;
  setClock(main);
  morph($("#main"), main);
}

function keepRefreshing(button) {
  let live = true;
  button.hidden = false;
  button.addEventListener("click", () => {
    live = !live;
    button.ariaPressed = live;
    button.textContent = live ? "Live" : "Paused";
  });
  // A row must not slide away under a pointer that is about to press its button.
  let aimedAt = 0;
  document.addEventListener("pointermove", (event) => {
    if (event.target.closest(".list .actions")) aimedAt = Date.now();
  });
  (async () => {
    for (;;) {
      await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
      if (live && !document.hidden && Date.now() - aimedAt > REFRESH_MS) await show(location.href);
    }
  })();
}

function answerAsTyped(form) {
  let timer;
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      const url = `?${new URLSearchParams(new FormData(form))}`;
      history.replaceState(null, "", url);
      show(url);
    }, TYPING_MS);
  });
}

function askInDialog(dialog) {
  document.addEventListener("click", async (event) => {
    const link = event.target.closest("a[data-ask]");
    if (link && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      const sheet = (await fetchMain(link.href))?.querySelector(".sheet");
      if (!sheet) return;
      dialog.replaceChildren(sheet);
      dialog.showModal();
    } else if (event.target === dialog || event.target.closest("dialog [data-close]")) {
      event.preventDefault();
      dialog.close();
    }
  });
}

// A double click must not trigger or backfill twice.
function submitOnce() {
  let sent = false;
  addEventListener("pageshow", () => (sent = false));
  document.addEventListener("submit", (event) => {
    if (event.target.method !== "post") return;
    if (sent) event.preventDefault();
    sent = true;
  });
}

function switchTheme() {
  const root = document.documentElement;
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const wanted = (root.dataset.theme || systemTheme) === "dark" ? "light" : "dark";
  root.dataset.theme = wanted === systemTheme ? "" : wanted;
  localStorage.setItem("duly-theme", root.dataset.theme);
}

addEventListener("DOMContentLoaded", () => {
  if (!$("#main")) return; // The sign-in page.
  setClock($("#main"));
  setInterval(countDown, 250);
  $("#theme").hidden = false;
  $("#theme").addEventListener("click", switchTheme);
  askInDialog($("dialog"));
  submitOnce();
  if ($("#live")) keepRefreshing($("#live"));
  if ($("#playground")) answerAsTyped($("#playground"));
});
