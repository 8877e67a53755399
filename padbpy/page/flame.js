// A profile as a flame graph, with callers above. Only the bars that are wide enough are drawn.

const NARROWEST = 0.0015; // of the graph's width
const LETTER = 7.3; // the width of one, in pixels

function percent(share) {
  return share > 0 && share < 0.0005 ? "under 0.1%" : `${(100 * share).toFixed(share && share < 0.0995 ? 1 : 0)}%`;
}

function flameGraph(card, data, page) {
  const { flame } = data;
  const [bars, tip, status, reset, search] = [".bars", ".tip", ".status", ".reset", ".search"]
    .map((part) => card.querySelector(part));
  const root = { id: 0, depth: 0, children: [], name: "", where: "", kind: "all", text: "" };
  const nodes = [root];
  for (const [above, number] of flame.nodes) {
    const [parent, [name, where, kind]] = [nodes[above + 1], flame.functions[number]];
    const text = `${name} ${where}`.toLowerCase();
    nodes.push({ id: nodes.length, parent, depth: parent.depth + 1, children: [], name, where, kind, text });
    parent.children.push(nodes[nodes.length - 1]);
  }

  // Each node's share of the time: in all, in itself, and in the waits within it.
  function weigh(pairs) {
    const [total, own, waiting] = [0, 0, 0].map(() => new Float64Array(nodes.length));
    for (let at = 0; at < pairs.length; at += 2) own[pairs[at] + 1] = pairs[at + 1] / flame.whole;
    for (let id = nodes.length - 1; id >= 0; id--) {
      total[id] += own[id];
      if (nodes[id].kind === "wait") waiting[id] = total[id];
      if (!id) break;
      total[nodes[id].parent.id] += total[id];
      waiting[nodes[id].parent.id] += waiting[id];
    }
    return { total, own, waiting };
  }

  const views = Object.fromEntries(Object.entries(flame.views).map(([name, [, pairs]]) => [name, weigh(pairs)]));
  // One order for every view, so that they can be compared: work before waits, the most first.
  const order = (a, b) => (a.kind === "wait") - (b.kind === "wait") || views.all.total[b.id] - views.all.total[a.id];
  for (const node of nodes) node.children.sort(order);
  let view = "all";
  let [zoomed, current] = [root, root];
  let weights, room, drawn, shownFor;

  function label(node) {
    return node.kind === "wait" ? `${node.name} (waiting)` : node.name;
  }

  function details(node) {
    const share = weights.total[node.id];
    const [own, waiting] = [weights.own[node.id], weights.waiting[node.id]];
    const each = view === "rank" || flame.views[view][0] === 1 ? "" : " a rank";
    const lines = [`${percent(share)} of the time, or ${+(share * flame.seconds).toPrecision(2)} s${each}`];
    if (node.kind === "wait") lines.push("Waiting for other ranks");
    else if (node.kind === "unread") lines.push("The stack could not be read");
    else if (node === root) lines.push(`${percent(waiting)} waiting`);
    else lines.push(`${percent(own)} in itself, and ${percent(waiting)} in waits within it`);
    if (views.stragglers && node !== root) {
      const [behind, rest] = [views.stragglers, views.others].map(({ total }) => percent(total[node.id]));
      lines.push(`Stragglers ${behind}, the others ${rest}`);
    }
    return lines;
  }

  // A name that is too long loses its outer scopes first, since its neighbours share those.
  function fitted(node, letters) {
    const scopes = label(node).split("::");
    while (scopes.length > 1 && scopes.join("::").length > letters) scopes.shift();
    return letters < 3 ? [] : [scopes.join("::"), " ", make("span", "", percent(weights.total[node.id]))];
  }

  function bar(node, left, width, wanted) {
    const element = make("div", `bar ${node.kind}`, fitted(node, (width * room - 6) / LETTER));
    Object.assign(element.style, { left: `${100 * left}%`, width: `${100 * width}%` });
    element.style.setProperty("--depth", node.depth);
    element.classList.toggle("above", node.depth < zoomed.depth);
    element.classList.toggle("found", Boolean(wanted) && node.text.includes(wanted));
    element.setAttribute("role", "treeitem");
    element.setAttribute("aria-level", node.depth + 1);
    element.setAttribute("aria-label", `${label(node)}: ${details(node).join(". ")}`);
    element.tabIndex = -1;
    element.node = node;
    drawn.set(node, element);
    bars.append(element);
  }

  // A match within another counts once.
  function found(wanted) {
    const within = new Uint8Array(nodes.length);
    const names = new Set();
    let share = 0;
    for (const node of nodes.slice(1)) {
      const matches = weights.total[node.id] > 0 && node.text.includes(wanted);
      if (matches) names.add(node.name);
      if (matches && !within[node.parent.id]) share += weights.total[node.id];
      within[node.id] = matches || within[node.parent.id];
    }
    return names.size ? `${count(names.size, "function")} found, with ${percent(share)} of the time` : "No function matches";
  }

  function draw() {
    const focused = bars.contains(document.activeElement);
    const wanted = search.value.trim().toLowerCase();
    drawn = new Map();
    bars.replaceChildren();
    tip.hidden = true;
    bars.hidden = !weights;
    reset.disabled = !weights || zoomed === root;
    if (!weights) return;
    room = bars.clientWidth;
    while (zoomed.parent && !weights.total[zoomed.id]) zoomed = zoomed.parent;
    const callers = [];
    for (let node = zoomed.parent; node; node = node.parent) callers.unshift(node);
    for (const node of callers) bar(node, 0, 1, wanted);
    const width = (node) => weights.total[node.id] / weights.total[zoomed.id];
    let deepest = 0;
    for (const pending = [[zoomed, 0]]; pending.length;) {
      let [node, left] = pending.pop();
      bar(node, left, width(node), wanted);
      deepest = Math.max(deepest, node.depth);
      const placed = node.children.map((child) => [child, (left += width(child)) - width(child)]);
      pending.push(...placed.filter(([child]) => width(child) >= NARROWEST).reverse());
    }
    bars.style.setProperty("--depth", deepest + 1);
    bars.classList.toggle("searched", Boolean(wanted));
    status.textContent = wanted ? found(wanted) : "";
    if (!drawn.has(current)) current = zoomed;
    drawn.get(current).tabIndex = 0;
    if (focused) drawn.get(current).focus({ preventScroll: true });
  }

  function zoom(node) {
    zoomed = current = node;
    draw();
  }

  function move(node) {
    if (!node) return;
    drawn.get(current).tabIndex = -1;
    current = node;
    drawn.get(node).tabIndex = 0;
    drawn.get(node).focus();
  }

  function explain({ target, clientX }) {
    const element = target.closest(".bar");
    tip.hidden = !element;
    if (!element) return;
    const { node } = element;
    tip.replaceChildren(make("b", "", label(node)), node.where ? make("span", "quiet", ` in ${node.where}`) : "",
      ...details(node).map((line) => make("div", "", line)));
    const [box, frame] = [element.getBoundingClientRect(), card.getBoundingClientRect()];
    tip.style.left = "0";
    const left = Math.min((clientX || box.left) - frame.left, frame.width - tip.offsetWidth - 8);
    Object.assign(tip.style, { left: `${Math.max(4, left)}px`, top: `${box.bottom - frame.top + 6}px` });
  }

  for (const name of ["pointermove", "focusin"]) bars.addEventListener(name, explain);
  for (const name of ["pointerleave", "focusout"]) bars.addEventListener(name, () => (tip.hidden = true));
  bars.addEventListener("click", ({ target }) => target.closest(".bar") && zoom(target.closest(".bar").node));
  bars.addEventListener("keydown", (event) => {
    const level = [...drawn.keys()].filter((node) => node.depth === current.depth);
    const action = {
      ArrowUp: () => move(current.parent),
      ArrowDown: () => move(current.children.find((child) => drawn.has(child))),
      ArrowLeft: () => move(level[level.indexOf(current) - 1]),
      ArrowRight: () => move(level[level.indexOf(current) + 1]),
      Home: () => move(root),
      Enter: () => zoom(current),
      " ": () => zoom(current),
      Escape: zoomed !== root && (() => ((zoomed = root), draw())),
    }[event.key];
    if (!action || event.altKey) return;
    event.preventDefault();
    action();
  });
  reset.addEventListener("click", () => (zoom(root), move(root)));
  search.addEventListener("input", draw);
  addEventListener("resize", () => bars.clientWidth !== room && draw());

  const titles = { all: "All ranks", stragglers: "The stragglers", others: "The others", rank: "" };
  const choices = Object.keys(titles).filter((name) => views[name] || name === "rank").map((name) => {
    return [name, button("", titles[name], () => ((view = name), update()))];
  });
  card.querySelector(".views").append(...choices.map(([, element]) => element));

  function update() {
    const number = data.numbers[page.chosen];
    titles.rank = page.chosen < 0 ? "One rank" : `Rank ${number}`;
    for (const [name, element] of choices) {
      element.textContent = titles[name];
      element.setAttribute("aria-pressed", name === view);
    }
    const subject = view === "rank" ? titles.rank : view;
    if (subject === shownFor) return;
    shownFor = subject;
    weights = view === "rank" ? flame.ranks[number] && weigh(flame.ranks[number]) : views[view];
    if (weights && !weights.total[0]) weights = null;
    root.name = view === "rank" ? subject : `${titles[view]} (${figure(flame.views[view][0])})`;
    draw();
    if (weights) return;
    if (view === "rank" && page.chosen < 0) status.textContent = "Choose a rank on the map.";
    else if (view !== "rank" || !readColumn(data.time, page.chosen).length) status.textContent = "There are no samples.";
    else status.textContent = `The page has no room for every rank's stacks. Make one for this rank with -r ${number}.`;
  }
  return update;
}
