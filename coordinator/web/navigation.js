// Runs in Ray's dashboard. Its navigation is drawn late and redrawn often, so the entry is put back when needed.
document.head.append(
  Object.assign(document.createElement("style"), {
    // The bar is full at 1280 px, so the others give up as much room as the entry takes.
    textContent: ":has(> #rayflame-entry) > p > a { margin-right: 28px; white-space: nowrap; }",
  }),
);
new MutationObserver(() => {
  const actors = document.querySelector('nav a[href="#/actors"]');
  if (!actors || document.getElementById("rayflame-entry")) return;
  const links = [...actors.closest("nav").querySelectorAll('a[href="#/actors"], a[href="#/jobs"], a[href="#/logs"]')];
  // The entry of the open page is highlighted, and must not be the model.
  const model = links.findLast((link) => !location.hash.startsWith(link.getAttribute("href")));
  const entry = model.parentElement.cloneNode(true);
  entry.id = "rayflame-entry";
  const link = entry.querySelector("a");
  link.textContent = "Flame graphs";
  link.setAttribute("href", "flame/");
  links.at(-1).parentElement.after(entry);
}).observe(document.documentElement, { childList: true, subtree: true });
