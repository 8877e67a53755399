// Joins the parts of each launch: whichever chooses a rank or picks a set, all of them show it.

function start(article) {
  const data = readLaunch(article);
  const part = (name) => article.querySelector(name);
  const views = [];
  const update = () => views.forEach((view) => view());
  let opener = null; // what had the focus when a set was picked
  const page = {
    chosen: indexOfRank(data, data.first), // an index, or -1
    picked: null,
    wanted: "", // what the stacks are searched for
    update,
    choose(index, reveal) {
      page.chosen = index;
      update();
      const { top, bottom } = part(".rank").getBoundingClientRect();
      if (reveal && (top > innerHeight - 120 || bottom < 120)) part(".rank").scrollIntoView();
    },
    pick(set, title) {
      if (set) opener = document.activeElement;
      else if (part(".picked").contains(document.activeElement)) opener.focus({ preventScroll: true });
      page.picked = set && { ...set, title, has: new Uint8Array(data.numbers.length) };
      for (const index of set ? set.indexes : []) page.picked.has[index] = 1;
      if (set && set.indexes.length && !page.picked.has[page.chosen]) page.chosen = set.indexes[0];
      update();
    },
    open(set) {
      if (set.size > 1 || !set.indexes.length) return page.pick(set);
      page.picked = null;
      page.choose(set.indexes[0], true);
    },
  };

  for (const prose of article.querySelectorAll(".prose")) {
    prose.replaceChildren(...linked(data, prose.textContent));
  }
  views.push(rankMap(part(".map"), data, page), rankPanel(part(".rank"), data, page));
  views.push(setBar(part(".picked"), data, page));
  if (part(".flame")) views.push(flameGraph(part(".flame"), data, page));
  if (part(".stacks")) stackTree(part(".stacks"), data, page);

  function follow(event) {
    const link = event.target.closest("[data-ranks]");
    if (!link) return;
    event.preventDefault();
    page.open(link.rankSet ? link.rankSet() : setNamed(data, link.dataset.ranks));
  }
  article.addEventListener("click", follow);
  article.addEventListener("keydown", (event) => ["Enter", " "].includes(event.key) && follow(event));
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && page.picked && !event.defaultPrevented) page.pick(null);
  });
  update();
}

document.documentElement.classList.add("script");
for (const article of document.querySelectorAll("article")) {
  if (article.querySelector("script")) start(article);
}
