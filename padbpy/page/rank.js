// All that is known of the chosen rank.

function rankPanel(panel, data, page) {
  const input = panel.querySelector(".number");
  const status = panel.querySelector(".status");
  const quiet = (text) => make("p", "quiet", text);
  const lacking = (part) => quiet(data.collected.includes(part) ? "Unknown." : "Not collected.");

  function facts(lines) {
    const terms = lines.map(([label, value], at) => [
      (!at || lines[at - 1][0] !== label) && make("dt", "", label),
      make("dd", label === "Missing" ? "lack" : value === "none" ? "quiet" : "", linked(data, value)),
    ]);
    return lines.length > 0 && make("dl", "", terms.flat());
  }

  function source([first, own, lines]) {
    const indent = Math.min(...lines.filter((line) => line.trim()).map((line) => line.search(/\S/)));
    const rows = lines.map((line, at) => {
      return make("div", at === own ? "here" : "", make("span", "", `${first + at}`), line.slice(indent));
    });
    return make("div", "source", rows);
  }

  // Only the innermost frame that has source shows it at first.
  function frames(stack) {
    const innermost = stack.map((frame) => frame.source !== null).lastIndexOf(true);
    const items = [];
    for (let at = 0; at < stack.length; at++) {
      const [frame, start] = [stack[at], at];
      while (stack[at + 1] === frame) at++;
      const times = at > start && make("span", "quiet", ` (${count(at - start + 1, "time")})`);
      const label = [make("span", "name", marked(frame.name, page.wanted)), " ",
        make("span", "where", marked(frame.where, page.wanted)), times];
      let line = make("div", `frame ${frame.kind}`, label);
      if (frame.source) {
        line = make("details", "", make("summary", `frame ${frame.kind}`, label), source(frame.source));
        line.open = at === innermost;
      }
      items.push(make("li", "", line, frame.values.map((value) => make("div", "value", value))));
    }
    return make("ol", "", items);
  }

  function thread([number, tid, library, state, incomplete], at) {
    const stack = data.stacks[number].map((frame) => data.frames[frame]);
    const title = at ? `Thread ${tid}${library ? `, ${library}` : ""}` : `Main thread ${tid}`;
    const cut = incomplete && (!stack.length || stack[0].name !== "main");
    const element = make("details", "thread",
      make("summary", "", title, make("span", "quiet", `, ${state}`)),
      cut && quiet(`Outer frames unknown: ${incomplete}`),
      stack.length ? frames(stack) : quiet("No stack."));
    const found = page.wanted && stack.some((frame) => frame.text.includes(page.wanted));
    element.open = Boolean(found) || (!library && at < 4);
    return element;
  }

  function variablesRemark(threads) {
    const read = ([number]) => data.stacks[number].some((frame) => data.frames[frame].values.length);
    if (!threads.length || threads.some(read)) return null;
    if (!data.collected.includes("variables")) return quiet("Variables were not collected.");
    const elsewhere = data.frames.some((frame) => frame.values.length);
    return quiet(`No variables are known for this rank${elsewhere ? "; Stacks has other ranks'" : ""}.`);
  }

  panel.querySelector("form").addEventListener("submit", (event) => {
    event.preventDefault();
    const typed = input.value.trim();
    const number = /^(\d+|\d{1,3}(,\d{3})+)$/.test(typed) ? Number(typed.replace(/,/g, "")) : NaN;
    page.choose(indexOfRank(data, number));
    if (page.chosen >= 0) return;
    const all = setWhere(data, () => true);
    const said = Number.isNaN(number) ? "Type a rank's number." : `This report has no rank ${typed}.`;
    status.replaceChildren(make("span", "lack", said), ` It has rank${all.size > 1 ? "s" : ""} `,
      setLink("set", labelOf(all), () => all), ".");
  });

  let shown;
  return () => {
    const index = page.chosen;
    if (shown === `${index} ${page.wanted}`) return;
    shown = `${index} ${page.wanted}`;
    if (index < 0) return panel.querySelector(".detail").replaceChildren();
    const own = ownNumbers(data, index);
    const read = (name) => readColumn(data[name], data.stateOf[index], own, data.members);
    const usage = data.usage.map(([label, column]) => [label, readCoded(column, index)]);
    const [key, host] = [data.keys[data.keyOf[index]], data.hosts[data.hostOf[index]]];
    const [process, threads] = [read("process"), read("threads")];
    input.value = data.numbers[index];
    status.replaceChildren(make("span", "who",
      make("span", `chip ${key.colour}`, key.letter),
      make("b", "", `Rank ${data.numbers[index]}`), host !== null && ` on ${host} `,
      marksOf(data, index).map((mark) => make("span", `flag ${mark.name}`, mark.word))));
    const parts = [facts([...readColumn(data.missing, index), ...(data.time ? [] : read("doing")), ...process])];
    const section = (title, part, body) => {
      // A profile's page does not list what it never has.
      if (body || !data.time) parts.push(make("h3", "", title), body || lacking(part));
    };
    if (process.length) {
      if (data.time) section("Its time", "profile", facts(readColumn(data.time, index)) || quiet("It was not sampled."));
      section(data.queuesTitle, "queues", facts(read("queues")));
      section(data.time ? "Stack, at one moment" : "Stack and variables", "stacks",
        threads.length && make("div", "", threads.map(thread), !data.time && variablesRemark(threads)));
      section("Usage", "usage", facts(usage.filter(([, value]) => value)));
    }
    panel.querySelector(".detail").replaceChildren(...parts.filter(Boolean));
  };
}
