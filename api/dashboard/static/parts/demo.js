import { comparing, go } from "../address.js";
import { post } from "../api.js";
import { fill, h } from "../dom.js";
import { action, empty, loading } from "../widgets.js";

export function demoOffer(signal, ...otherActions) {
  const outcome = h("div.stack");
  async function run() {
    fill(outcome, loading("Fitting. The first run after an install compiles the kernels, which takes some seconds."));
    const { rates } = await post("v1/demo");
    if (!signal.aborted) go(comparing(rates));
  }
  const text =
    "The demo weighs penguins, warm-starts from that model, tries three learning rates on one line, " +
    "and trains a tiny network from two seeds.";
  return h("div.card", empty("No jobs yet", text, action("Run the demo", outcome, run, "primary"), otherActions), outcome);
}
