// Building elements, and reading what markup.py wrote. Text only ever becomes a text node.
"use strict";

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

function figure(number) {
  return `${number}`.replace(/\B(?=(\d{3})+$)/g, ",");
}

function count(number, noun) {
  return `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
}

// The text in pieces, with what is searched for marked. `wanted` is in lower case.
function marked(text, wanted) {
  const at = wanted ? text.toLowerCase().indexOf(wanted) : -1;
  if (at < 0) return text;
  const end = at + wanted.length;
  return [text.slice(0, at), make("mark", "", text.slice(at, end)), text.slice(end)];
}

function button(className, label, action) {
  const element = make("button", className, label);
  element.addEventListener("click", action);
  return element;
}

function once(compute) {
  let value;
  return () => value || (value = compute());
}

function unpackRuns(runs) {
  let total = 0;
  for (let at = 1; at < runs.length; at += 2) total += runs[at];
  const numbers = new Float64Array(total);
  for (let at = 0, next = 0, number = 0; at < runs.length; at += 2) {
    for (let left = runs[at + 1]; left > 0; left--) numbers[next++] = number += runs[at];
  }
  return numbers;
}

// One row's lines in a column, each as a list of fields. `own` fills the gaps that like.py left.
function readColumn(column, index, own, members) {
  if (index < 0) return [];
  const rows = column.unpacked || (column.unpacked = unpackRuns(column.rows));
  const form = column.changes[rows[index]][0];
  const parts = column.forms[form];
  const numbers = new Array(parts.length - 1).fill(0);
  for (let row = 0; row <= index; row++) {
    const change = column.changes[rows[row]];
    if (change[0] !== form) continue;
    for (let at = 1; at < change.length; at++) numbers[at - 1] += change[at];
  }
  const text = parts.map((part, at) => (at ? numbers[at - 1] + part : part)).join("")
    .replace(/\x1e(\d+)([+-]\d+)([bm]?)\x1e/g, (_, which, more, kind) => {
      const number = own[which] + Number(more);
      return kind === "m" ? members[number] : kind ? count(number, "byte") : number;
    });
  return text ? text.split("\n").map((line) => line.split("\x1f")) : [];
}

function readCoded({ width, texts, rows }, index) {
  return texts[rows.slice(index * width, (index + 1) * width)];
}

// A rank's number, pid, threads' ids and figures, if it shares its texts with like ranks.
function ownNumbers(data, index) {
  const state = data.stateOf[index];
  if (!data.ids[state]) return [];
  const place = data.stateOf.subarray(0, index).filter((other) => other === state).length;
  const own = (columns = []) => columns.map((runs) => unpackRuns(runs)[place]);
  const [pid, ...distances] = own(data.ids[state]);
  const tids = distances.map((distance) => pid + distance);
  return [data.numbers[index], pid, ...tids, ...own(data.figures[state])];
}

// A launch's tables. Ranks are known by their index in `numbers`.
function readLaunch(article) {
  const data = JSON.parse(article.querySelector("script").textContent);
  for (const name of ["numbers", "hostOf", "keyOf", "stateOf"]) data[name] = unpackRuns(data[name]);
  const groups = unpackRuns(data.groupOf);
  data.groupOf = data.stateOf.map((state) => (state < 0 ? -1 : groups[state]));
  if (data.waiting) data.waiting = unpackRuns(data.waiting);
  data.keys = data.keys.map(([letter, colour, label]) => ({ letter, colour, label }));
  data.frames = data.frames.map(([name, where, kind, source, values]) => {
    const lines = source === null ? null : data.sources[source];
    const code = lines ? lines[2][lines[1]].trim() : "";
    return { name, where, kind, values, source: lines, code, text: `${name} ${where}\n${code}`.toLowerCase() };
  });
  data.marks = data.marks.map(([name, word, look, label]) => {
    const [set, of] = [setNamed(data, label), new Uint8Array(data.numbers.length)];
    for (const index of set.indexes) of[index] = 1;
    return { name, word, look, set, of };
  });
  return data;
}
