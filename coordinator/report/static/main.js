// Picks the screen that the address asks for, and draws it inside the top bar's frame.

import { isOn, link, state } from "./address.js";
import { api, session } from "./api.js";
import { dashboardUrl } from "./dashboard.js";
import { h, patch } from "./dom.js";
import { dumpScreen } from "./dump_screen.js";
import { glossaryLink, glossaryScreen } from "./glossary.js";
import { homeScreen } from "./home_screen.js";
import { codeScreen, loginScreen } from "./login_screen.js";
import { profileScreen } from "./profile_screen.js";
import { drawWith } from "./redraw.js";
import { dropUnwanted, resource } from "./resources.js";
import { isExport } from "./sources.js";
import { isDark, toggleTheme } from "./theme.js";
import { watchScreen } from "./watch_screen.js";
import { alertBar, button, whenLoaded } from "./widgets.js";

const place = () => (isExport || state.profile ? "profile" : (["dump", "timeline"].find(isOn) ?? "home"));
const SCREENS = { profile: profileScreen, dump: dumpScreen, timeline: watchScreen, home: homeScreen };

function screen() {
  if (isOn("glossary")) return glossaryScreen();
  if (isExport) return profileScreen();
  if (state.code) return codeScreen();
  if (session.needsLogin) return loginScreen();
  return whenLoaded(
    resource("session", api.openSession, () => null),
    "the profiler",
    SCREENS[place()],
  );
}

function outageNotice() {
  if (!session.isDown) return null;
  resource("return", api.openSession);
  return alertBar(
    "rayflame does not answer. If it was stopped, run `rayflame serve` on a node of the cluster. " +
      "Otherwise check your connection to the cluster. This page goes on by itself when rayflame is back.",
  );
}

function topBar() {
  const name = [h("span.logo"), h("span.word", "rayflame")];
  const entry = (view, own, text) => link(view, { "aria-current": place() === own && "page" }, text);
  const entries = [
    entry({}, "home", "Running now"),
    entry({ dump: 1 }, "dump", "Thread dump"),
    entry({ timeline: 1 }, "timeline", "Timeline"),
  ];
  const dashboard = { href: dashboardUrl(), target: "_top", rel: "noreferrer" };
  const themeLabel = `Switch to the ${isDark() ? "light" : "dark"} theme`;
  return h(
    "header.top",
    isExport ? h("span.brand", name) : link({}, { class: "brand", "aria-label": "rayflame" }, name),
    !isExport && !session.needsLogin && h("nav", { "aria-label": "Screens" }, entries),
    h("span.grow"),
    glossaryLink({ class: "help", "aria-label": "Glossary" }, [
      h("span.long", "Glossary"),
      h("span.short", "?"),
    ]),
    Boolean(dashboardUrl()) && h("a.muted", dashboard, "Ray dashboard ↗"),
    button(h("span.half-moon"), toggleTheme, { class: "quiet", "aria-label": themeLabel, title: themeLabel }),
  );
}

addEventListener("keydown", (event) => {
  const search = document.querySelector("input.search");
  if (event.key !== "/" || !search || event.target.matches("input:not([type=checkbox])")) return;
  event.preventDefault();
  search.focus();
  search.select();
});

drawWith(() => {
  document.documentElement.style.colorScheme = isDark() ? "dark" : "light";
  const main = h("main", { key: `${place()} ${state.profile}` }, outageNotice(), screen());
  patch(document.getElementById("app"), [topBar(), main]);
  dropUnwanted();
  document.title = [document.querySelector("h1")?.textContent, "rayflame"].filter(Boolean).join(" · ");
});
