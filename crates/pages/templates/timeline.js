// Shows a timeline's values at the moment under the pointer or finger, or chosen with the keys.
{
  // Where each timeline's cursor is, in percent of the width, so that it outlasts a refresh.
  const places = new Map();
  const momentsOf = pane => pane.dataset.readings.split("\n").map(line => line.split("\t"));
  const indexAt = (moments, percent) => Math.max(0, moments.findLastIndex(([left]) => left <= percent));

  const show = (pane, choose) => {
    const moments = momentsOf(pane), was = places.has(pane.id) ? indexAt(moments, places.get(pane.id)) : -1;
    const [left, right, words] = moments[Math.min(Math.max(choose(moments, was), 0), moments.length - 1)];
    places.set(pane.id, (Number(left) + Number(right)) / 2);
    const cursor = pane.querySelector(".cursor"), reading = pane.parentNode.querySelector(".reading");
    cursor.hidden = false;
    Object.assign(cursor.style, { left: `${left}%`, width: `${right - left}%` });
    if (reading.textContent != words) reading.textContent = words;
  };

  for (const kind of ["pointerdown", "pointermove"]) document.addEventListener(kind, event => {
    const pane = event.target.closest?.(".lanes, .pane")?.parentNode.querySelector(".pane");
    const box = pane?.getBoundingClientRect();
    if (pane) show(pane, moments => indexAt(moments, 100 * (event.clientX - box.left) / box.width));
  });

  document.addEventListener("keydown", event => {
    const move = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity }[event.key];
    if (!move || event.altKey || event.metaKey || !event.target.matches(".pane")) return;
    event.preventDefault();
    show(event.target, (_, was) => was + move);
  });

  document.addEventListener("refreshed", () => {
    for (const pane of document.querySelectorAll(".pane")) if (places.has(pane.id)) show(pane, (_, was) => was);
  });

  // A link to a folded section unfolds it.
  document.addEventListener("click", event => {
    const id = event.target.closest("a[href^='#']")?.hash.slice(1);
    const section = id && document.getElementById(id)?.closest("details");
    if (section) section.open = true;
  });
}
