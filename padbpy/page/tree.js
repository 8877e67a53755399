// The merged stacks. Rows become elements a batch at a time, so a large tree opens at once.

const ROWS_AT_FIRST = 100;

function stackTree(card, data, page) {
  const merged = [];
  for (const [above, frame, ranks, size, remark, notes] of data.tree) {
    const parent = merged[above];
    const row = { parent, frame: data.frames[frame], remark, notes, open: true };
    row.head = ranks ? row : parent.head; // the row that names its ranks
    row.ranks = ranks + (ranks && size > 9 && !ranks.endsWith(")") ? ` (${count(size, "rank")})` : "");
    row.rankSet = ranks ? once(() => setNamed(data, ranks)) : parent.rankSet;
    row.level = parent ? parent.level + 1 : 1;
    row.indent = parent ? parent.indent + (ranks ? 1 : 0) : 0;
    if (parent) parent.branches = true;
    merged.push(row);
  }
  let rows = merged;
  const list = card.querySelector(".rows");
  const search = card.querySelector(".search");
  const more = button("more", "", () => {
    const next = shown.length;
    room *= 3;
    draw();
    move(shown[next]);
  });
  list.after(more);
  let room = ROWS_AT_FIRST;
  let wanted = "";
  let shown = [];
  let current = rows[0];

  function element(row) {
    const { name, where, kind, code } = row.frame;
    const mark = (text) => marked(text, wanted);
    const ranks = row.aside ? labelOf(row.rankSet()) : row.ranks;
    const line = make("div", `frame ${kind}`,
      ranks && setLink("ranks", ranks, row.rankSet),
      make("span", "name", mark(name)), " ", make("span", "where", mark(where)),
      row.remark && make("span", "quiet", ` (${row.remark})`));
    const item = make("div", ranks ? "row head" : "row", make("span", "twisty"), make("div", "", line,
      code && make("div", "code", mark(code)),
      row.notes.map((note) => make("div", "value", linked(data, note, mark)))));
    item.style.setProperty("--indent", Math.min(row.indent, 12));
    item.setAttribute("role", "treeitem");
    item.setAttribute("aria-level", row.level);
    if (row.branches) item.setAttribute("aria-expanded", row.open);
    item.row = row;
    return reachable(item);
  }

  // Tab stops only at the current row and its sets.
  function reachable(item) {
    for (const stop of [item, ...item.querySelectorAll("[data-ranks]")]) stop.tabIndex = item.row === current ? 0 : -1;
    return item;
  }

  function draw(focus) {
    for (const row of rows) row.visible = !row.parent || (row.parent.visible && row.parent.open);
    const all = rows.filter((row) => row.visible && (!wanted || row.leads || row.follows));
    shown = all.slice(0, room);
    if (!shown.includes(current)) current = shown[0];
    list.replaceChildren();
    for (const row of shown) list.append(element(row));
    more.hidden = all.length === shown.length;
    more.textContent = `Show more (${count(all.length - shown.length, "frame")} left)`;
    if (focus) move(current, true);
  }

  function move(row, still) {
    if (!row) return;
    current = row;
    for (const item of list.children) reachable(item);
    list.children[shown.indexOf(row)].focus({ preventScroll: still });
  }

  function fold(row, open) {
    [current, row.open] = [row, open];
    draw(true);
  }

  // Each group of like ranks that the row has.
  function groupsOf({ head }) {
    return head.groups || (head.groups = new Set(head.rankSet().indexes.map((index) => data.groupOf[index])));
  }

  // The tree ends at a rank's call, and leaves out libraries' frames and threads. A rank's own
  // stacks have them all, so those that match get rows of their own.
  function leftOut(hits) {
    const named = new Map();
    for (const row of hits) {
      if (!named.has(row.frame.name)) named.set(row.frame.name, new Set());
      for (const group of groupsOf(row)) named.get(row.frame.name).add(group);
    }
    const matches = data.stacks.map((stack) => {
      return [...new Set(stack)].map((at) => data.frames[at]).filter((frame) => frame.text.includes(wanted));
    });
    const found = new Map();
    data.groups.forEach((stacks, group) => {
      for (const frame of stacks.flatMap((stack) => matches[stack])) {
        if (named.has(frame.name) && named.get(frame.name).has(group)) continue;
        if (!found.has(frame.text)) found.set(frame.text, { frame, groups: new Set() });
        found.get(frame.text).groups.add(group);
      }
    });
    return [...found.values()].map(({ frame, groups }) => {
      const row = { frame, groups, aside: true, leads: true, level: 1, indent: 0, notes: [] };
      row.remark = "left out of the tree; see a rank's stack";
      row.rankSet = once(() => setWhere(data, (index) => groups.has(data.groupOf[index])));
      return (row.head = row);
    });
  }

  // Whole stacks are kept: what leads to a match, and what follows it.
  search.addEventListener("input", () => {
    page.wanted = wanted = search.value.trim().toLowerCase();
    for (const row of merged) {
      row.leads = row.frame.text.includes(wanted) || row.notes.join("\n").toLowerCase().includes(wanted);
      row.follows = row.leads || Boolean(row.parent && row.parent.follows);
      row.open = true;
    }
    const hits = wanted ? merged.filter((row) => row.leads) : [];
    const others = wanted ? leftOut(hits) : [];
    for (const row of [...merged].reverse()) if (row.leads && row.parent) row.parent.leads = true;
    rows = [...merged, ...others];
    const groups = new Set();
    for (const row of [...hits, ...others]) for (const group of groupsOf(row)) groups.add(group);
    const set = setWhere(data, (index) => groups.has(data.groupOf[index]));
    const said = !set.size ? [wanted && "No frame matches"] : [
      `${count(hits.length + others.length, "frame")} found, in rank${set.size > 1 ? "s" : ""} `,
      setLink("set", labelOf(set), () => set),
    ];
    card.querySelector(".status").replaceChildren(...said);
    room = ROWS_AT_FIRST;
    draw();
    page.update();
  });
  for (const [name, open] of [[".fold", false], [".unfold", true]]) {
    card.querySelector(name).addEventListener("click", () => {
      for (const row of rows) row.open = open;
      draw();
    });
  }
  list.addEventListener("click", (event) => {
    const item = event.target.closest(".row");
    if (!item) return;
    const folds = item.row.branches && getSelection().isCollapsed && !event.target.closest("[data-ranks]");
    if (folds) return fold(item.row, !item.row.open);
    move(item.row, true);
  });
  list.addEventListener("keydown", (event) => {
    const row = event.target.row;
    const at = shown.indexOf(row);
    const action = {
      ArrowDown: () => move(shown[at + 1]),
      ArrowUp: () => move(shown[at - 1]),
      ArrowLeft: () => (row.branches && row.open ? fold(row, false) : move(row.parent)),
      ArrowRight: () => row.branches && (row.open ? move(shown[at + 1]) : fold(row, true)),
      Home: () => move(shown[0]),
      End: () => move(shown[shown.length - 1]),
      Enter: () => page.open(row.rankSet()),
      " ": () => fold(row, !row.open),
    }[event.key];
    if (!row || !action || event.altKey) return;
    event.preventDefault();
    action();
  });
  draw();
}
