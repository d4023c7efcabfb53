import { token } from "../api.js";
import { h } from "../dom.js";
import { card, field, form, notice } from "../widgets.js";

export function signInView({ reload }) {
  const input = h("input", { type: "password", required: true, autofocus: true, pattern: "[ -~]+", autocomplete: "off" });
  const signIn = () => {
    token.set(input.value.trim());
    reload();
  };
  const refusal = token.get() && notice("failed", "Refused", "The service does not know that token.");
  const entry = field("Token", input, "It is kept in this tab only, until the tab is closed.");
  const box = card("This service needs a token", null, form("Sign in", signIn, entry, refusal));
  box.style.cssText = "width: min(400px, 100%); margin: 12vh auto 0";
  return box;
}
