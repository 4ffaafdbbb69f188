// Keeps figures up to date. The pages work without it.
//
// It replaces only what has a fixed size and holds nothing that can be focused. A list that has
// changed stays as it is, and the page offers to reload, so no button moves under the pointer.
"use strict";

const SECONDS_BETWEEN_REFRESHES = 5;
const all = (page, selector) => [...page.querySelectorAll(selector)];

function update(fresh) {
  for (const part of all(document, "[data-live]")) {
    const latest = fresh.getElementById(part.id);
    if (latest && latest.innerHTML !== part.innerHTML) {
      part.replaceChildren(...latest.childNodes);
    }
  }
  const notes = all(fresh, ".diagram[data-counts] tspan");
  all(document, ".diagram[data-counts] tspan").forEach((note, at) => {
    note.textContent = notes[at]?.textContent ?? note.textContent;
  });
  // A part that was not ready is the last in its column, so filling it in moves nothing.
  for (const part of all(document, "[data-pending]")) {
    const latest = fresh.getElementById(part.id);
    if (latest && !latest.hasAttribute("data-pending")) {
      part.replaceWith(latest.cloneNode(true));
    }
  }
  const hasChanged = (part) => {
    const version = fresh.getElementById(part.id)?.dataset.version;
    return version !== undefined && version !== part.dataset.version;
  };
  return all(document, "[data-version]").some(hasChanged) ? "changed" : "live";
}

async function refresh() {
  const response = await fetch(location.href, { redirect: "error" });
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  return update(fresh);
}

async function keepFresh(status) {
  for (;;) {
    const isWaiting = document.querySelector("[data-pending], .waiting");
    const seconds = isWaiting ? 0.5 : SECONDS_BETWEEN_REFRESHES;
    await new Promise((wake) => setTimeout(wake, seconds * 1000));
    if (!document.hidden) {
      const state = await refresh().catch(() => "stopped");
      // The link to reload stays once it is there, since it may have the focus.
      if (status.dataset.state !== "changed") status.dataset.state = state;
    }
  }
}

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.closest("input, textarea, select")) {
    event.preventDefault();
    document.getElementById("search").select();
  }
});

if (document.querySelector("[data-live], [data-version], [data-pending]")) {
  const status = document.getElementById("status");
  status.dataset.state = "live";
  keepFresh(status);
}
