// Every rank of a large job as a dot in its node's tile.

const MOST_RINGS = 256; // more would hide each other, so their dots are filled instead
const MOST_DOTS = 512; // in a tile. A node with many more ranks than most takes several
// The outline of each kind of mark, as points round a circle, and the fill that stands for it.
const SHAPES = {
  hung: { shape: "circles", corners: 24, reach: 1, filled: () => true },
  slow: { shape: "diamonds", corners: 4, reach: 1.35, filled: (x, y) => (x + y) % 4 < 2 },
  unknown: { shape: "hexagons", corners: 6, reach: 1.1, filled: (x, y) => y % 3 < 2 },
  straggler: { shape: "triangles", corners: 3, reach: 1.6, filled: (x) => x % 3 < 2 },
};

function rankPicture(list, nodes, data, page) {
  const canvas = make("canvas");
  const marker = make("div", "marker");
  const caption = make("p", "caption");
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", `${count(data.numbers.length, "rank")}, a tile for each node`);
  list.before(make("div", "picture", canvas, marker), caption);
  const sizes = nodes.map((node) => node.ranks.length).filter(Boolean).sort((a, b) => a - b);
  const each = Math.min(sizes[Math.floor(sizes.length * 0.9)], MOST_DOTS);
  const across = 2 ** Math.ceil(Math.log2(each) / 2);
  const down = Math.ceil(each / across);
  const slots = new Int32Array(data.numbers.length);
  let tiles = 0;
  for (const node of nodes) {
    node.ranks.forEach((index, at) => (slots[index] = tiles * each + at));
    tiles += Math.ceil(node.ranks.length / each);
  }
  const [xs, ys] = [slots.slice(), slots.slice()];
  let dot, side, ratio, ringed, painted;

  function lay() {
    ratio = Math.max(1, Math.round(devicePixelRatio));
    const [width, margin] = [Math.max(60, canvas.parentNode.clientWidth) * ratio, 8 * ratio];
    let gap, perRow;
    const height = () => Math.ceil(tiles / perRow) * (down * dot + gap);
    for (dot = 12 * ratio; dot >= 1; dot--) {
      gap = each === 1 ? 0 : dot > 3 * ratio ? 4 * ratio : 2 * ratio;
      perRow = Math.max(1, Math.floor((width - 2 * margin + gap) / (across * dot + gap)));
      if (dot === 1 || height() <= 300 * ratio) break;
    }
    side = dot > 3 ? dot - 1 : dot;
    [canvas.width, canvas.height] = [width, height() + 2 * margin];
    slots.forEach((slot, index) => {
      const [tile, at] = [Math.floor(slot / each), slot % each];
      xs[index] = margin + (tile % perRow) * (across * dot + gap) + (at % across) * dot;
      ys[index] = margin + Math.floor(tile / perRow) * (down * dot + gap) + Math.floor(at / across) * dot;
    });
  }

  function paint() {
    lay();
    const style = getComputedStyle(canvas);
    const colour = (name) => style.getPropertyValue(`--${name}`).trim();
    const ink = (name, alpha) => {
      const rgb = colour(name).match(/\w\w/g).map((hex) => parseInt(hex, 16));
      return new Uint32Array(Uint8Array.of(...rgb, alpha).buffer)[0];
    };
    const { picked } = page;
    const marks = data.marks.map((mark) => {
      const indexes = mark.set.indexes.filter((index) => !picked || picked.has[index]);
      return { ...mark, ...SHAPES[mark.look], indexes, ink: ink(`mark-${mark.look}`, 255) };
    });
    const dense = marks.filter((mark) => mark.indexes.length > MOST_RINGS);
    const strong = data.keys.map((key) => ink(key.colour, 255));
    const rest = data.keys.map((key) => ink(key.colour, dense.length && !picked ? 130 : 255));
    const faint = data.keys.map((key) => ink(key.colour, 30));
    const pen = canvas.getContext("2d", { willReadFrequently: true });
    // Setting pixels is many times faster than a call to the canvas for each rank.
    const image = pen.createImageData(canvas.width, canvas.height);
    const pixels = new Uint32Array(image.data.buffer);
    const rim = side > 6 ? Math.round(side / 4) : side; // a large dot keeps its place's colour within
    for (let index = 0; index < slots.length; index++) {
      const out = picked && !picked.has[index];
      const mark = !out && dense.find((one) => one.of[index]);
      const own = (out ? faint : mark ? strong : rest)[data.keyOf[index]];
      for (let y = 0; y < side; y++) {
        for (let x = 0; x < side; x++) {
          const edge = mark && Math.min(x, y, side - 1 - x, side - 1 - y) < rim;
          const filled = edge && (side < 3 || mark.filled(x, y));
          pixels[(ys[index] + y) * image.width + xs[index] + x] = filled ? mark.ink : own;
        }
      }
    }
    pen.putImageData(image, 0, 0);

    // A few dots among many would be lost, so they are ringed. A casing parts a ring from the dots.
    const rings = marks.filter((mark) => !dense.includes(mark));
    if (picked && picked.indexes.length <= MOST_RINGS) {
      const indexes = picked.indexes.filter((index) => !marks.some((mark) => mark.of[index]));
      rings.unshift({ indexes, corners: 4, reach: 1.2, turn: 0.5 });
    }
    pen.lineJoin = "round";
    for (const { indexes, corners, reach, look, turn = 0 } of rings) {
      const [path, radius] = [new Path2D(), (side / 2 + 4 * ratio) * reach];
      for (const index of indexes) {
        for (let corner = 0; corner <= corners; corner++) {
          const angle = (2 * Math.PI * (corner + turn)) / corners;
          const [x, y] = [xs[index] + radius * Math.sin(angle), ys[index] - radius * Math.cos(angle)];
          path[corner ? "lineTo" : "moveTo"](x + side / 2, y + side / 2);
        }
      }
      for (const [width, name] of [[6, "card"], [2.5, look ? `mark-${look}` : "text"]]) {
        [pen.lineWidth, pen.strokeStyle] = [width * ratio, colour(name)];
        pen.stroke(path);
      }
    }
    ringed = rings.flatMap((ring) => ring.indexes);
    const told = marks.filter((mark) => mark.indexes.length).map((mark) => {
      return ` The ${mark.word}s are ${dense.includes(mark) ? "drawn in the strong colour" : `in ${mark.shape}`}.`;
    });
    caption.textContent = `A dot is a rank${each > 1 ? ", and a tile a node" : ""}.${told.join("")}`;
  }

  function update(force) {
    const state = [page.picked, canvas.parentNode.clientWidth];
    if (force || !painted || state.some((part, at) => part !== painted[at])) paint();
    painted = state;
    marker.hidden = page.chosen < 0;
    const [left, top] = [xs, ys].map((all) => `${(all[page.chosen] + side / 2) / ratio}px`);
    Object.assign(marker.style, { left, top });
  }

  function nearest(event) {
    const [x, y] = [event.offsetX * ratio - dot / 2, event.offsetY * ratio - dot / 2];
    const away = (at) => (xs[at] - x) ** 2 + (ys[at] - y) ** 2;
    const near = ringed.filter((at) => dot < 4 * ratio && away(at) < (6 * ratio) ** 2);
    let best = near.length ? near[0] : 0;
    for (const at of near.length ? near : slots.keys()) if (away(at) < away(best)) best = at;
    return best;
  }

  canvas.addEventListener("click", (event) => page.choose(nearest(event), true));
  canvas.addEventListener("pointermove", (event) => (canvas.title = describeRank(data, nearest(event))));
  addEventListener("resize", () => update(false));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => update(true));
  return () => update(false);
}
