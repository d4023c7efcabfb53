const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function visible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** Repeat `step` while it gives true and the view is open. It rests in a hidden tab, and outlasts an outage. */
export async function poll(signal, step, milliseconds = 700) {
  const banner = document.getElementById("offline");
  for (;;) {
    await visible();
    if (signal.aborted) return;
    try {
      const goesOn = await step();
      banner.hidden = true;
      if (!goesOn) return;
    } catch (error) {
      if (!error.isOutage) throw error;
      banner.hidden = signal.aborted;
    }
    await pause(milliseconds);
  }
}
