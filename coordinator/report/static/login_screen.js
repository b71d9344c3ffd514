// Trades a printed link's code, or Ray's token, for a cookie.

import { change, state } from "./address.js";
import { api, complaint, session } from "./api.js";
import { dashboardUrl } from "./dashboard.js";
import { h } from "./dom.js";
import { redraw } from "./redraw.js";
import { resource } from "./resources.js";
import { alertBar, empty, loading, sentence } from "./widgets.js";

const TOKEN_HINT =
  "On a cluster that you started, `ray get-auth-token` prints the token. The demo has its own, so use a link there.";

let refusal = null;

async function logIn(proof) {
  refusal = await api.logIn(proof).then(() => null, complaint);
}

export function codeScreen() {
  resource(`code ${state.code}`, async () => {
    await logIn({ code: state.code });
    if (session.isDown) await api.openSession(); // fails, so that the code is tried again
    // The code may be spent while its cookie is still good.
    if (refusal) await api.openSession().then(forgetRefusal, () => null);
    change({ code: null }, { replace: true });
  });
  return loading("Logging in…");
}

function forgetRefusal() {
  refusal = null;
}

export function loginScreen() {
  if (session.through_dashboard) {
    const there = h("a", { href: dashboardUrl(), target: "_top" }, "Log in to Ray's dashboard");
    return h("div.card", empty("Your login has ended", there, ", then open this page again."));
  }
  const onsubmit = async (event) => {
    event.preventDefault();
    await logIn({ token: event.target.elements.token.value.trim() });
    redraw();
  };
  return h(
    "form.card.login",
    { onsubmit, method: "post" },
    h("h1", "Log in"),
    h(
      "p",
      sentence(
        "Open the link that `rayflame serve` prints. Each link logs in one browser, and each run prints a new one.",
      ),
    ),
    alertBar(refusal),
    h(
      "label",
      "Or paste the cluster's token",
      h("input", { name: "token", type: "password", required: true, autofocus: true }),
    ),
    h("button.primary", "Log in"),
    h("p.muted", sentence(TOKEN_HINT)),
  );
}
