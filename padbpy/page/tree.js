// The merged stacks. Rows become elements a batch at a time, so a large tree opens at once.

const ROWS_AT_FIRST = 100;

function stackTree(card, data, choose) {
  const rows = [];
  for (const [above, frame, ranks, size, first, remark, notes] of data.tree) {
    const parent = rows[above];
    const row = { parent, frame: data.frames[frame], ranks, size, first, remark, notes, open: true };
    row.level = parent ? parent.level + 1 : 1;
    row.indent = parent ? parent.indent + (ranks ? 1 : 0) : 0;
    row.code = row.frame.source ? row.frame.source[2][row.frame.source[1]].trim() : "";
    if (parent) parent.branches = true;
    rows.push(row);
  }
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

  function marked(text) {
    const at = wanted ? text.toLowerCase().indexOf(wanted) : -1;
    if (at < 0) return text;
    const end = at + wanted.length;
    return [text.slice(0, at), make("mark", "", text.slice(at, end)), text.slice(end)];
  }

  function element(row) {
    const { name, where, kind } = row.frame;
    const ranks = row.ranks + (row.size > 9 && !row.ranks.endsWith(")") ? ` (${count(row.size, "rank")})` : "");
    const line = make("div", `frame ${kind}`,
      row.ranks && make("span", "ranks", ranks),
      make("span", "name", marked(name)), " ", make("span", "where", marked(where)),
      row.remark && make("span", "quiet", ` (${row.remark})`));
    const item = make("div", row.ranks ? "row head" : "row", make("span", "twisty"), make("div", "", line,
      row.code && make("div", "code", marked(row.code)),
      row.notes.map((note) => make("div", "value", marked(note)))));
    item.style.setProperty("--indent", Math.min(row.indent, 12));
    item.setAttribute("role", "treeitem");
    item.setAttribute("aria-level", row.level);
    if (row.branches) item.setAttribute("aria-expanded", row.open);
    item.tabIndex = row === current ? 0 : -1;
    item.row = row;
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
    for (const item of list.children) item.tabIndex = item.row === row ? 0 : -1;
    list.children[shown.indexOf(row)].focus({ preventScroll: still });
  }

  function fold(row, open) {
    [current, row.open] = [row, open];
    draw(true);
  }

  // Whole stacks are kept: what leads to a match, and what follows it.
  search.addEventListener("input", () => {
    wanted = search.value.trim().toLowerCase();
    let found = 0;
    for (const row of rows) {
      const text = `${row.frame.name} ${row.frame.where}\n${row.code}\n${row.notes.join("\n")}`;
      row.leads = text.toLowerCase().includes(wanted);
      row.follows = row.leads || Boolean(row.parent && row.parent.follows);
      row.open = true;
      found += row.leads;
    }
    for (const row of [...rows].reverse()) if (row.leads && row.parent) row.parent.leads = true;
    const said = found ? `${count(found, "frame")} found` : "No frame matches";
    card.querySelector(".status").textContent = wanted ? said : "";
    room = ROWS_AT_FIRST;
    draw();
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
    if (event.target.closest(".ranks")) choose(data.numbers.indexOf(item.row.first), true);
    else if (item.row.branches && getSelection().isCollapsed) return fold(item.row, !item.row.open);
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
      Enter: () => choose(data.numbers.indexOf(row.first), true),
      " ": () => fold(row, !row.open),
    }[event.key];
    if (!action || event.altKey) return;
    event.preventDefault();
    action();
  });
  draw();
}
