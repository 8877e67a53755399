// Ranks by node. A large job gets a picture of all of them, and one row for nodes that look alike.

const FEW_NODES = 16;
const FEW_RANKS = 128; // each cell has room for its number
const PICTURED = 1024;
const MOST_CELLS = 512; // of one node at a time

function marksOf(data, index) {
  return data.marks.filter((mark) => mark.of[index]);
}

function describeRank(data, index) {
  const marks = marksOf(data, index).map((mark) => mark.word).join(", ");
  const share = shareOf(data, index);
  const what = share ? `waiting ${share}%` : data.keys[data.keyOf[index]].label;
  return `Rank ${data.numbers[index]}${marks && ` (${marks})`}: ${what}`;
}

// In a profile, the percentage of its time for which the rank waited. Empty if that is unknown.
function shareOf(data, index) {
  return data.waiting && data.waiting[index] >= 0 ? `${data.waiting[index]}` : "";
}

function rankMap(card, data, page) {
  const nodes = data.hosts.map((host) => ({ name: host === null ? "node unknown" : host, ranks: [] }));
  data.hostOf.forEach((host, index) => nodes[host].ranks.push(index));
  const list = card.querySelector(".nodes");
  const picture = data.numbers.length > PICTURED && rankPicture(list, nodes, data, page);
  let room = picture ? 3 : FEW_NODES;
  let cursor = 0; // the last rank that was chosen
  let picked, groups;
  list.classList.toggle("roomy", data.numbers.length <= FEW_RANKS);
  list.classList.toggle("shares", Boolean(data.waiting));

  function cell(index) {
    const key = data.keys[data.keyOf[index]];
    const share = shareOf(data, index);
    const face = share ? share + (data.numbers.length <= FEW_RANKS ? "%" : "") : key.letter;
    const element = make("button", `chip ${key.colour}`, face, make("small", "", `${data.numbers[index]}`));
    element.title = describeRank(data, index);
    element.setAttribute("aria-label", element.title);
    element.setAttribute("aria-current", index === page.chosen);
    element.classList.add(...marksOf(data, index).map((mark) => mark.name));
    element.classList.toggle("dim", Boolean(picked) && !picked.has[index]);
    element.tabIndex = index === cursor ? 0 : -1;
    element.dataset.index = index;
    return element;
  }

  function row(group) {
    const home = nodes[data.hostOf[cursor]];
    const node = home.group === group ? home : group[0];
    const notable = (index) => (picked ? picked.has[index] : marksOf(data, index).length);
    const at = Math.max(0, node === home ? node.ranks.indexOf(cursor) : node.ranks.findIndex(notable));
    const start = at - (at % MOST_CELLS);
    const shown = node.ranks.slice(start, start + MOST_CELLS);
    const left = node.ranks.length - shown.length;
    const others = group.length > 1 && `and ${count(group.length - 1, "like node")}`;
    const all = () => setWhere(data, (index) => nodes[data.hostOf[index]].group === group);
    const remark = left ? `and ${count(left, "more rank")}` : shown.length ? "" : "its ranks are missing";
    const cells = make("div", "cells", shown.map(cell), remark && make("span", "quiet", remark));
    const names = !shown.length && others ? foldHosts(group.map((one) => one.name)) : node.name;
    const like = shown.length > 0 && others && make("small", "", setLink("set", others, all));
    return make("div", "node", make("div", "host", names, like), cells);
  }

  function draw(still) {
    const focused = list.contains(document.activeElement);
    const home = nodes[data.hostOf[cursor]].group;
    // With only a few nodes, all stay where they are.
    const has = (group) => !picked || (!picture && nodes.length <= FEW_NODES) ||
      group[0].ranks.some((at) => picked.has[at]);
    const wanted = groups.filter((group) => group === home || has(group));
    const shown = wanted.filter((group, at) => at < room || group === home || !group[0].ranks.length);
    const left = wanted.reduce((sum, group) => sum + group.length, 0) -
      shown.reduce((sum, group) => sum + group.length, 0);
    const more = () => ((room *= 3), draw(true));
    list.replaceChildren(...shown.map(row));
    if (left) list.append(button("more", `Show more (${count(left, "node")} left)`, more));
    if (focused) list.querySelector('.chip[tabindex="0"]').focus({ preventScroll: Boolean(still) });
  }

  function neighbour(key) {
    const filled = nodes.filter((node) => node.ranks.length);
    const home = nodes[data.hostOf[cursor]];
    const at = home.ranks.indexOf(cursor);
    const before = filled[filled.indexOf(home) - 1];
    const after = filled[filled.indexOf(home) + 1];
    const level = (node, place) => (node ? node.ranks[Math.min(place, node.ranks.length - 1)] : cursor);
    return {
      ArrowLeft: at ? home.ranks[at - 1] : level(before, Infinity),
      ArrowRight: at + 1 < home.ranks.length ? home.ranks[at + 1] : level(after, 0),
      ArrowUp: level(before, at),
      ArrowDown: level(after, at),
      Home: 0,
      End: data.numbers.length - 1,
    }[key];
  }

  list.addEventListener("click", (event) => {
    const target = event.target.closest("[data-index]");
    if (target) page.choose(Number(target.dataset.index), true);
  });
  list.addEventListener("keydown", (event) => {
    const next = event.target.dataset.index && !event.altKey ? neighbour(event.key) : undefined;
    if (next === undefined) return;
    event.preventDefault();
    page.choose(next);
  });

  // The legend has a button for each key, and then for each mark.
  const legend = [...card.querySelectorAll(".legend button")].map((element, at) => {
    const mark = data.marks[at - data.keys.length];
    const title = mark ? `the ${mark.word}s` : data.keys[at].label;
    element.addEventListener("click", () => {
      if (picked && picked.entry === at) return page.pick(null);
      const set = mark ? mark.set : setWhere(data, (index) => data.keyOf[index] === at);
      page.pick({ ...set, entry: at }, title);
    });
    return element;
  });

  return () => {
    if (page.chosen >= 0) cursor = page.chosen;
    if (picked !== page.picked) groups = likeNodes(nodes, data, (picked = page.picked));
    legend.forEach((element, at) => element.setAttribute("aria-pressed", Boolean(picked) && picked.entry === at));
    draw();
    if (picture) picture();
  };
}

// Those with marked ranks first, then the rarest.
function likeNodes(nodes, data, picked) {
  const groups = new Map();
  const flags = [...data.marks.map((mark) => mark.of), ...(picked ? [picked.has] : [])];
  nodes.forEach((node, index) => {
    const looks = node.ranks.map((at) => flags.reduce((look, flag) => 2 * look + flag[at], data.keyOf[at]));
    const look = nodes.length > FEW_NODES ? looks.join() : index;
    if (!groups.has(look)) groups.set(look, []);
    node.group = groups.get(look);
    node.group.push(node);
    node.marked = data.marks.some((mark) => node.ranks.some((at) => mark.of[at]));
  });
  const odd = (a, b) => b[0].marked - a[0].marked || a.length - b.length;
  return nodes.length > FEW_NODES ? [...groups.values()].sort(odd) : [...groups.values()];
}
