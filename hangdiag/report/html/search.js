"use strict";
const input = document.getElementById("search");
const expand = document.getElementById("expand");
const stacks = [...document.querySelectorAll(".stack")];
const openAtFirst = new Set(stacks.filter((stack) => stack.open));
const FEW = 10;
let entries;

function search() {
  entries ??= [...document.querySelectorAll(".searched")].map((item) => [item, item.textContent.toLowerCase()]);
  const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const [item, text] of entries) item.hidden = !words.every((word) => text.includes(word));
  const found = stacks.filter((stack) => !stack.hidden);
  for (const stack of found) stack.open = words.length ? found.length <= FEW : openAtFirst.has(stack);
  document.getElementById("matches").value = words.length ? `${found.length} of ${stacks.length} stacks match` : "";
  expand.textContent = "Expand all";
}

input.addEventListener("input", search);
expand.addEventListener("click", () => {
  const open = expand.textContent === "Expand all";
  for (const stack of stacks) stack.open = open;
  expand.textContent = open ? "Collapse all" : "Expand all";
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== input) {
    event.preventDefault();
    input.focus();
  } else if (event.key === "Escape" && event.target === input) {
    input.value = "";
    search();
  }
});
document.querySelector("search").hidden = false;
