"use strict";
const PAGE = 100;
const cards = JSON.parse(document.getElementById("data").textContent);
const group = document.getElementById("group");
const tag = document.getElementById("tag");
const search = document.getElementById("search");
const count = document.getElementById("count");
const list = document.getElementById("list");
const more = document.getElementById("more");
let matching = [];

// Strings become text nodes, never markup.
function element(name, className, ...children) {
  const node = document.createElement(name);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function draw(card) {
  const panel = ({ caption, pieces }) => element("div", "panel", element("span", "caption", caption),
    element("pre", "", ...pieces.map((piece, at) => (at % 2 ? element("mark", "", piece) : piece))));
  return element("article", "",
    element("h3", "", `${card.group} / ${card.id}`, ...card.tags.map((name) => element("span", "tag", name))),
    element("pre", "", card.question),
    element("div", "panels", ...card.panels.map(panel)));
}

function showMore() {
  list.append(...matching.slice(list.children.length, list.children.length + PAGE).map(draw));
  count.textContent = `Showing ${list.children.length} of ${matching.length}`;
  more.hidden = list.children.length === matching.length;
}

function filter() {
  const words = search.value.toLowerCase();
  const text = (card) => (card.text ??=
    [card.id, card.question, ...card.panels.map((panel) => panel.pieces.join(""))].join("\n").toLowerCase());
  matching = cards.filter((card) => (!group.value || card.group === group.value || card.run === group.value)
    && (!tag.value || card.tags.includes(tag.value)) && (!words || text(card).includes(words)));
  list.replaceChildren();
  showMore();
}

function follow() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  if (wanted.has("group")) {
    group.value = wanted.get("group");
    tag.value = wanted.get("tag");
    search.value = "";
    document.getElementById("cases").scrollIntoView();
  }
  filter();
}

for (const name of new Set(cards.flatMap((card) => (card.run ? [card.run, card.group] : [card.group])))) {
  group.add(new Option(name, name));
}
for (const name of [...new Set(cards.flatMap((card) => card.tags))].sort()) {
  tag.add(new Option(name, name));
}
group.form.addEventListener("input", filter);
group.form.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", showMore);
addEventListener("hashchange", follow);
// The same number clicked twice changes no address.
addEventListener("click", (event) => {
  if (event.target.hash && event.target.hash === location.hash) follow();
});
follow();
