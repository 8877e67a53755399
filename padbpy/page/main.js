// Joins the parts of each launch: whichever chooses a rank, all of them show it.

function start(article) {
  const data = readLaunch(article);
  const panel = article.querySelector(".rank");
  const views = [rankMap(article.querySelector(".map"), data, choose), rankPanel(panel, data, choose)];

  function choose(index, reveal) {
    for (const show of views) show(index);
    // In a narrow window the panel is below the rest.
    if (reveal && getComputedStyle(panel).position !== "sticky") panel.scrollIntoView();
  }

  const stacks = article.querySelector(".stacks");
  if (stacks) stackTree(stacks, data, choose);
  for (const box of article.querySelectorAll("[data-rank]")) {
    const pick = () => choose(data.numbers.indexOf(Number(box.dataset.rank)), true);
    box.addEventListener("click", pick);
    box.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      pick();
    });
  }
  choose(data.numbers.indexOf(data.first));
}

document.documentElement.classList.add("script");
for (const article of document.querySelectorAll("article")) {
  if (article.querySelector("script")) start(article);
}
