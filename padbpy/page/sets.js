// Sets of ranks: finding them in text, and the bar that shows the picked one in full.

const LONGEST_LABEL = 60;
// A set that was cut short, one that a word or a line's start marks as ranks, or a single rank.
const MENTION = new RegExp([
  /\[[\d,-]*\.\.\.(?:#\d+)?\](?: \([\d,]+ ranks\))?/,
  /(?<=\b[Rr]anks |\bgroup |^[ \u2500-\u257f]*)\[\d[\d,-]*\]/,
  /\b[Rr]ank \d+\b(?![,.]\d)/,
].map((part) => part.source).join("|"), "gm");

// The first index whose rank is at least `number`.
function indexFrom(data, number) {
  let [low, high] = [0, data.numbers.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (data.numbers[middle] < number) low = middle + 1;
    else high = middle;
  }
  return low;
}

function indexOfRank(data, number) {
  const index = indexFrom(data, number);
  return data.numbers[index] === number ? index : -1;
}

// From [first, last] pairs in any order. `size` also counts ranks that the report does not hold.
function rankSet(data, pairs) {
  const spans = [];
  for (const [first, last] of pairs.sort((a, b) => a[0] - b[0])) {
    const open = spans[spans.length - 1];
    if (open && first <= open[1] + 1) open[1] = Math.max(open[1], last);
    else if (first <= last) spans.push([first, last]);
  }
  const indexes = [];
  for (const [first, last] of spans) {
    for (let at = indexFrom(data, first); data.numbers[at] <= last; at++) indexes.push(at);
  }
  const size = spans.reduce((sum, [first, last]) => sum + last - first + 1, 0);
  const text = spans.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join();
  return { indexes, size, text };
}

function setWhere(data, test) {
  const pairs = [];
  data.numbers.forEach((number, index) => test(index) && pairs.push([number, number]));
  return rankSet(data, pairs);
}

// From the text that stands for it. Null if that was cut, and not by padbpy.
function setNamed(data, label) {
  const text = label.includes("...") ? data.sets[label] : label;
  if (!text) return null;
  const terms = [...text.matchAll(/(\d+)(?:-(\d+))?/g)];
  return rankSet(data, terms.map(([, first, last]) => [Number(first), Number(last || first)]));
}

function labelOf({ text, size }) {
  if (text.length <= LONGEST_LABEL) return `[${text}]`;
  return `[${text.slice(0, text.lastIndexOf(",", LONGEST_LABEL))},...] (${count(size, "rank")})`;
}

// An element that opens a set. `source` is the text that stands for it, or a function that gives it.
function setLink(className, label, source = label) {
  const link = make("span", className, label.replace(/#\d+\]/, "]"));
  link.setAttribute("role", "button");
  link.tabIndex = 0;
  link.title = "Show these ranks";
  link.dataset.ranks = typeof source === "string" ? source : "";
  if (typeof source !== "string") link.rankSet = source;
  return link;
}

// The text in pieces, with a link for each set. `plain` makes the pieces between.
function linked(data, text, plain = (piece) => piece) {
  const pieces = [];
  let end = 0;
  for (const { 0: label, index } of text.matchAll(MENTION)) {
    const known = label[0] === "[" ? !label.includes("...") || data.sets[label]
      : indexOfRank(data, Number(label.slice(5))) >= 0;
    if (!known) continue;
    pieces.push(plain(text.slice(end, index)), setLink("set", label));
    end = index + label.length;
  }
  return [...pieces, plain(text.slice(end))].flat();
}

// Such as `n[1-3,7],login`.
function foldHosts(names) {
  const families = new Map();
  for (const name of names) {
    const [, stem, digits, tail] = name.match(/^(.*?)(\d{0,15})(\D*)$/);
    const key = digits ? `${stem}\n${tail}` : name;
    if (!families.has(key)) families.set(key, { stem, tail, all: [] });
    families.get(key).all.push(digits);
  }
  const follows = (a, b) => `${Number(a) + 1}`.padStart(a.length, "0") === b;
  return [...families.values()].map(({ stem, tail, all }) => {
    if (all.length === 1) return stem + all[0] + tail;
    const terms = all.sort((a, b) => a - b).map((digits, at) => {
      if (!at || !follows(all[at - 1], digits)) return `${at ? "," : ""}${digits}`;
      return follows(digits, all[at + 1]) ? "" : `-${digits}`;
    });
    return `${stem}[${terms.join("")}]${tail}`;
  }).join();
}

function setBar(bar, data, page) {
  const [title, numbers, hosts] = [".title", ".numbers", ".hosts"].map((part) => bar.querySelector(part));
  const on = (name, action) => bar.querySelector(name).addEventListener("click", action);
  let shown = null;

  function step(way) {
    const { indexes } = page.picked;
    const at = indexes.indexOf(page.chosen);
    page.choose(indexes[at < 0 ? 0 : (at + way + indexes.length) % indexes.length]);
  }

  on(".previous", () => step(-1));
  on(".next", () => step(1));
  on(".current", () => page.choose(page.chosen, true));
  on(".locate", () => bar.parentNode.querySelector(".map").scrollIntoView());
  on(".clear", () => page.pick(null));
  on(".copy", () => {
    getSelection().selectAllChildren(numbers);
    document.execCommand("copy");
  });
  // The spaces only let lines break. Without them the list suits -r.
  bar.addEventListener("copy", (event) => {
    event.clipboardData.setData("text/plain", `${getSelection()}`.replaceAll(", ", ","));
    event.preventDefault();
  });
  const expand = bar.querySelector(".expand");
  on(".expand", () => expand.setAttribute("aria-expanded", bar.classList.toggle("tall")));

  return () => {
    const set = page.picked;
    bar.hidden = !set;
    if (!set) return;
    const inside = Boolean(set.has[page.chosen]);
    bar.querySelector(".current").hidden = !inside;
    if (inside) bar.querySelector(".current").textContent = `Rank ${data.numbers[page.chosen]}`;
    for (const name of [".previous", ".next"]) bar.querySelector(name).hidden = set.indexes.length <= inside;
    if (set === shown) return;
    shown = set;
    const nodes = [...new Set(set.indexes.map((index) => data.hostOf[index]))].map((at) => data.hosts[at]);
    const named = nodes.filter((name) => name !== null);
    const absent = set.size - set.indexes.length;
    const where = named.length && named.length === nodes.length && !absent;
    title.replaceChildren(make("b", "", count(set.size, "rank")),
      where ? ` on ${count(named.length, "node")}` : "", set.title ? `: ${set.title}` : "",
      absent ? ` (this report lacks ${absent === set.size ? "them" : figure(absent)})` : "");
    numbers.textContent = set.text.replaceAll(",", ", ");
    hosts.textContent = [foldHosts(named), named.length < nodes.length && "nodes unknown"]
      .filter(Boolean).join().replaceAll(",", ", ");
    numbers.scrollTop = hosts.scrollTop = 0;
    const long = [numbers, hosts].some((part) => part.scrollHeight > part.clientHeight + 1);
    expand.hidden = !long && !bar.classList.contains("tall");
  };
}
