// Keeps a page with a #live line up to date. It fetches the page again and changes only what
// differs, so the reader's place, focus, ticks and opened sections stay as they are.
{
  const REFRESH_MS = 15000, TIMEOUT_MS = 14000;
  let answeredAt = Date.now(), askedAt = answeredAt, isAsking = false;

  // What tells a node from its siblings, from one version of the page to the next.
  const keyOf = node => node.id || [
    node.nodeName,
    node.cells?.[0]?.textContent ?? node.getAttribute?.("class"),
    node.querySelector?.(":scope > :is(h1, h2, h3, summary)")?.firstChild?.textContent,
  ].join();
  const kindOf = node => node.id || node.nodeName;

  // The old node that each fresh one becomes: one with the same key, or else of the same kind.
  const pair = (olds, freshes) => {
    const pairs = new Map(), unpaired = new Set(olds);
    for (const nameOf of [keyOf, kindOf]) {
      const byName = new Map([...unpaired].map(old => [nameOf(old), []]));
      unpaired.forEach(old => byName.get(nameOf(old)).push(old));
      for (const fresh of freshes.filter(it => !pairs.has(it))) {
        const old = byName.get(nameOf(fresh))?.shift();
        if (old?.nodeName != fresh.nodeName) continue;
        pairs.set(fresh, old);
        unpaired.delete(old);
      }
    }
    return [pairs, unpaired];
  };

  const patch = (old, fresh) => {
    if (old.isEqualNode(fresh)) return;
    if (old.nodeType != Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
    if (old.matches("table.sorts") && orderOf(old)) sortTable(fresh, orderOf(old));
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      if (name == "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
      if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
      else old.removeAttribute(name);
    }
    const freshes = [...fresh.childNodes], [pairs, unpaired] = pair([...old.childNodes], freshes);
    unpaired.forEach(node => node.remove());
    let next = old.firstChild;
    for (const node of freshes) {
      const kept = pairs.get(node);
      if (kept) patch(kept, node);
      if (kept && kept == next) next = next.nextSibling;
      else old.insertBefore(kept ?? node, next);
    }
  };

  const show = page => {
    // Another kind of page, as when a queued job has started, needs its own script and style.
    const code = root => [...root.querySelectorAll("script, style")].map(it => it.textContent).join();
    if (code(page) != code(document)) return location.reload();
    // A node that is moved loses the focus and its scroll position.
    const focused = document.activeElement;
    const scrolled = [...document.querySelectorAll(".scroll")].map(box => [box, box.scrollLeft]);
    document.title = page.title;
    for (const part of ["header", "main"]) patch(document.querySelector(part), page.querySelector(part));
    scrolled.forEach(([box, left]) => box.scrollLeft != left && (box.scrollLeft = left));
    if (document.activeElement != focused) focused.focus({ preventScroll: true });
    answeredAt = Date.now();
    document.dispatchEvent(new Event("refreshed"));
  };

  const refresh = async () => {
    [askedAt, isAsking] = [Date.now(), true];
    let trouble = "The web server does not answer, or wants you to log in again.";
    try {
      const reply = await fetch(location.href, { redirect: "manual", signal: AbortSignal.timeout(TIMEOUT_MS) });
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      const isOurs = page.querySelector("main#main");
      if (isOurs && reply.status == 503) trouble = `${page.title}.`;
      else if (isOurs) trouble = show(page);
    } catch (error) {
      if (error.name == "TimeoutError") trouble = "The collector or the web server does not answer.";
    }
    isAsking = false;
    if (!trouble) return;
    document.querySelector("#trouble b").textContent = trouble;
    document.getElementById("trouble").hidden = false;
  };

  // The same words as the server's.
  const length = seconds => {
    const parts = [[seconds / 86400, "day"], [seconds / 3600 % 24, "hour"], [seconds / 60 % 60, "minute"], [seconds % 60, "second"]];
    const first = [86400, 3600, 60, 0].findIndex(unit => seconds >= unit);
    return parts.slice(first, first + (first < 2 ? 2 : 1))
      .map(([amount, unit]) => [Math.floor(amount), unit])
      .filter(([amount], at) => amount > 0 || at == 0)
      .map(([amount, unit]) => `${amount} ${unit}${amount == 1 ? "" : "s"}`).join(" ");
  };

  const tick = () => {
    if (document.hidden) return;
    const passed = Math.max(0, Date.now() - answeredAt) / 1000;
    for (const age of document.querySelectorAll("[data-age]")) {
      const words = length(Number(age.dataset.age) + passed);
      if (age.textContent != words) age.textContent = words;
    }
    // The computer's clock may have been set back.
    const isDue = Math.abs(Date.now() - askedAt) >= REFRESH_MS;
    if (isDue && !isAsking && document.getElementById("live")) refresh();
  };
  setInterval(tick, 1000);
  document.addEventListener("visibilitychange", tick);
  document.documentElement.classList.add("scripted");
}
