// Ranks by node. A large job gets a picture of all of them, and one row for nodes that look alike.

const FEW_NODES = 16;
const FEW_RANKS = 128; // each cell has room for its number
const PICTURED = 1024;
const MOST_RINGS = 256;
const MOST_CELLS = 512; // of one node at a time

function rankMap(card, data, choose) {
  const nodes = data.hosts.map((host) => ({ name: host === null ? "node unknown" : host, ranks: [] }));
  data.hostOf.forEach((host, index) => nodes[host].ranks.push(index));
  const groups = likeNodes(nodes, data);
  const list = card.querySelector(".nodes");
  const picture = data.numbers.length > PICTURED && rankPicture(list, nodes, data, choose);
  let room = data.numbers.length > PICTURED ? 3 : FEW_NODES;
  let chosen = 0;
  let only = null; // the place that the legend has picked out
  list.classList.toggle("roomy", data.numbers.length <= FEW_RANKS);

  function cell(index) {
    const key = data.keys[data.keyOf[index]];
    const number = data.numbers[index];
    const element = make("button", `chip ${key.colour}`, key.letter, make("small", "", `${number}`));
    element.title = `Rank ${number}${data.suspect[index] ? " (suspect)" : ""}: ${key.label}`;
    element.setAttribute("aria-label", element.title);
    element.setAttribute("aria-current", index === chosen);
    element.classList.toggle("suspect", data.suspect[index] === 1);
    element.classList.toggle("dim", only !== null && data.keyOf[index] !== only);
    element.tabIndex = index === chosen ? 0 : -1;
    element.dataset.index = index;
    return element;
  }

  function row(group) {
    const home = nodes[data.hostOf[chosen]];
    const node = home.group === group ? home : group[0];
    const at = Math.max(0, node.ranks.indexOf(chosen));
    const start = at - (at % MOST_CELLS);
    const shown = node.ranks.slice(start, start + MOST_CELLS);
    const left = node.ranks.length - shown.length;
    const like = group.length > 1 && make("small", "", `and ${count(group.length - 1, "like node")}`);
    const remark = left ? `and ${count(left, "more rank")}` : shown.length ? "" : "its ranks are missing";
    const cells = make("div", "cells", shown.map(cell), remark && make("span", "quiet", remark));
    return make("div", "node", make("div", "host", node.name, like), cells);
  }

  function draw(still) {
    const focused = list.contains(document.activeElement);
    const home = nodes[data.hostOf[chosen]].group;
    const has = (group) => only === null || group[0].ranks.some((at) => data.keyOf[at] === only);
    const wanted = groups.filter((group) => group === home || has(group));
    const shown = wanted.filter((group, at) => at < room || group === home);
    const left = wanted.reduce((sum, group) => sum + group.length, 0) -
      shown.reduce((sum, group) => sum + group.length, 0);
    const more = () => ((room *= 3), draw(true));
    list.replaceChildren(...shown.map(row));
    if (left) list.append(button("more", `Show more (${count(left, "node")} left)`, more));
    if (focused) list.querySelector('[aria-current="true"]').focus({ preventScroll: Boolean(still) });
    if (picture) picture(chosen, only);
  }

  function neighbour(key) {
    const filled = nodes.filter((node) => node.ranks.length);
    const home = nodes[data.hostOf[chosen]];
    const at = home.ranks.indexOf(chosen);
    const before = filled[filled.indexOf(home) - 1];
    const after = filled[filled.indexOf(home) + 1];
    const level = (node, place) => (node ? node.ranks[Math.min(place, node.ranks.length - 1)] : chosen);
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
    if (target) choose(Number(target.dataset.index), true);
  });
  list.addEventListener("keydown", (event) => {
    const next = event.target.dataset.index && !event.altKey ? neighbour(event.key) : undefined;
    if (next === undefined) return;
    event.preventDefault();
    choose(next);
  });
  const legend = [...card.querySelectorAll(".legend button")];
  legend.forEach((entry, key) => {
    entry.addEventListener("click", () => {
      only = only === key ? null : key;
      legend.forEach((other, at) => other.setAttribute("aria-pressed", at === only));
      if (only === null || data.keyOf[chosen] === only) draw();
      else choose(data.keyOf.indexOf(only));
    });
  });
  return (index) => ((chosen = index), draw());
}

// Those with suspects first, then the rarest.
function likeNodes(nodes, data) {
  const groups = new Map();
  nodes.forEach((node, index) => {
    const marks = node.ranks.map((at) => 2 * data.keyOf[at] + data.suspect[at]);
    const look = nodes.length > FEW_NODES ? marks.join() : index;
    if (!groups.has(look)) groups.set(look, []);
    node.group = groups.get(look);
    node.group.push(node);
    node.suspect = marks.some((mark) => mark % 2);
  });
  const odd = (a, b) => b[0].suspect - a[0].suspect || a.length - b.length;
  return nodes.length > FEW_NODES ? [...groups.values()].sort(odd) : [...groups.values()];
}

// Every rank as a dot in its node's tile. A node with many more ranks than most takes several.
function rankPicture(list, nodes, data, choose) {
  const canvas = make("canvas");
  const marker = make("div", "marker");
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", `${count(data.numbers.length, "rank")}, a tile for each node`);
  list.before(make("div", "picture", canvas, marker));
  const sizes = nodes.map((node) => node.ranks.length).filter(Boolean).sort((a, b) => a - b);
  const each = Math.min(sizes[Math.floor(sizes.length * 0.9)], MOST_CELLS);
  const across = 2 ** Math.ceil(Math.log2(each) / 2);
  const down = Math.ceil(each / across);
  const slots = new Int32Array(data.numbers.length);
  let tiles = 0;
  for (const node of nodes) {
    node.ranks.forEach((index, at) => (slots[index] = tiles * each + at));
    tiles += Math.ceil(node.ranks.length / each);
  }
  const [xs, ys] = [slots.slice(), slots.slice()];
  let dot, gap, perRow, width, ratio, ringed, painted;
  let chosen = 0;
  let only = null;

  function paint() {
    ratio = Math.max(1, Math.round(devicePixelRatio));
    width = Math.max(1, canvas.parentNode.clientWidth) * ratio;
    const height = () => Math.ceil(tiles / perRow) * (down * dot + gap);
    for (dot = 12 * ratio; dot >= 1; dot--) {
      gap = each === 1 ? 0 : dot > 3 * ratio ? 4 * ratio : 2 * ratio;
      perRow = Math.max(1, Math.floor((width + gap) / (across * dot + gap)));
      if (dot === 1 || height() <= 300 * ratio) break;
    }
    [canvas.width, canvas.height] = [width, height()];
    const style = getComputedStyle(canvas);
    const pen = canvas.getContext("2d", { willReadFrequently: true });
    const side = dot > 3 ? dot - 1 : dot;
    // Setting pixels is many times faster than a call to the canvas for each rank.
    const image = pen.createImageData(canvas.width, canvas.height);
    const pixels = new Uint32Array(image.data.buffer);
    const inks = data.keys.map((key, number) => {
      const rgb = style.getPropertyValue(`--${key.colour}`).match(/\w\w/g).map((hex) => parseInt(hex, 16));
      const alpha = only === null || only === number ? 255 : 30;
      return new Uint32Array(Uint8Array.of(...rgb, alpha).buffer)[0];
    });
    for (let index = 0; index < slots.length; index++) {
      const [tile, at] = [Math.floor(slots[index] / each), slots[index] % each];
      xs[index] = (tile % perRow) * (across * dot + gap) + (at % across) * dot;
      ys[index] = Math.floor(tile / perRow) * (down * dot + gap) + Math.floor(at / across) * dot;
      for (let y = ys[index]; y < ys[index] + side; y++) {
        for (let x = xs[index]; x < xs[index] + side; x++) pixels[y * width + x] = inks[data.keyOf[index]];
      }
    }
    pen.putImageData(image, 0, 0);
    // A few dots among many would be lost, so they are ringed.
    ringed = [];
    for (let at = 0; at < slots.length && ringed.length <= MOST_RINGS; at++) {
      if (only === null ? data.suspect[at] : data.keyOf[at] === only) ringed.push(at);
    }
    if (ringed.length > MOST_RINGS) ringed = [];
    pen.lineWidth = 2 * ratio;
    pen.strokeStyle = style.getPropertyValue(only === null ? "--alarm" : "--text");
    for (const at of ringed) {
      pen.beginPath();
      pen.arc(xs[at] + side / 2, ys[at] + side / 2, side / 2 + 4 * ratio, 0, 2 * Math.PI);
      pen.stroke();
    }
  }

  function update(force) {
    const state = `${only} ${canvas.parentNode.clientWidth}`;
    if (force || state !== painted) paint();
    painted = state;
    const [x, y] = [xs[chosen], ys[chosen]].map((figure) => `${(figure + dot / 2) / ratio}px`);
    Object.assign(marker.style, { left: x, top: y });
  }

  canvas.addEventListener("click", (event) => {
    const [x, y] = [event.offsetX * ratio - dot / 2, event.offsetY * ratio - dot / 2];
    const away = (at) => Math.hypot(xs[at] - x, ys[at] - y);
    const near = ringed.filter((at) => dot < 4 * ratio && away(at) < 6 * ratio);
    const among = near.length ? near : [...slots.keys()];
    choose(among.reduce((best, at) => (away(at) < away(best) ? at : best)), true);
  });
  addEventListener("resize", () => update(false));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => update(true));
  return (index, key) => (([chosen, only] = [index, key]), update(false));
}
