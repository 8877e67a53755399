// Building elements, and reading what packing.py wrote. Text only ever becomes a text node.
"use strict";

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

function count(number, noun) {
  return `${`${number}`.replace(/\B(?=(\d{3})+$)/g, ",")} ${noun}${number === 1 ? "" : "s"}`;
}

function button(className, label, action) {
  const element = make("button", className, label);
  element.addEventListener("click", action);
  return element;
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

// One rank's lines in a column, each as a list of fields.
function readColumn(column, index) {
  const rows = column.unpacked || (column.unpacked = unpackRuns(column.rows));
  const form = column.changes[rows[index]][0];
  const parts = column.forms[form];
  const numbers = new Array(parts.length - 1).fill(0);
  for (let row = 0; row <= index; row++) {
    const change = column.changes[rows[row]];
    if (change[0] !== form) continue;
    for (let at = 1; at < change.length; at++) numbers[at - 1] += change[at];
  }
  const text = parts.map((part, at) => (at ? numbers[at - 1] + part : part)).join("");
  return text ? text.split("\n").map((line) => line.split("\x1f")) : [];
}

// A launch's tables. Ranks are known by their index in `numbers`.
function readLaunch(article) {
  const data = JSON.parse(article.querySelector("script").textContent);
  for (const name of ["numbers", "hostOf", "keyOf", "suspect"]) data[name] = unpackRuns(data[name]);
  data.keys = data.keys.map(([letter, colour, label]) => ({ letter, colour, label }));
  data.frames = data.frames.map(([name, where, kind, source, values]) => {
    return { name, where, kind, values, source: source === null ? null : data.sources[source] };
  });
  return data;
}
