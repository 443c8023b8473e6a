// The browser of completions. Text enters the page as text nodes only.
const PAGE_SIZE = 10;
const replyOf = (attempt) => attempt?.pieces.join("") ?? "";
const PLACES = {
  "Question, gold or reply": ([question, gold, , after]) => [question, gold, replyOf(after)],
  "Question": ([question]) => [question],
  "Gold": ([, gold]) => [gold],
  "Reply": ([, , , after]) => [replyOf(after)],
  "The reply that it is compared with": ([, , before]) => [replyOf(before)],
};
const CONTROLS = ["set", "outcome", "search", "place"];

const byId = (id) => document.getElementById(id);
const sets = JSON.parse(byId("completions").textContent);
const chosenSet = () => sets[byId("set").selectedIndex];
let matches = [];
let start = 0;

// Only those that can match in this set are offered.
function outcomesOf({ rows: [[, , first, second]] }) {
  return {
    "All": () => true,
    ...(second.graded && {
      "Wrong": (_, after) => !after.correct,
      "Right": (_, after) => after.correct,
      "No answer": (_, after) => !after.boxed,
    }),
    ...(second.graded && first && {
      "Changed": (before, after) => before.correct !== after.correct,
      "Became right": (before, after) => !before.correct && after.correct,
      "Became wrong": (before, after) => before.correct && !after.correct,
      "Was right, but not in the format": (before) => !before.correct && (before.lenient || before.forced),
    }),
    ...(second.reward !== null && first && {
      "Reward rose": (before, after) => after.reward > before.reward,
      "Reward fell": (before, after) => after.reward < before.reward,
    }),
    "Cut off": (_, after) => !after.finished,
  };
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function side(title, attempt) {
  const unmarked = attempt.lenient ? ", right if read leniently" : attempt.forced ? ", right when forced" : "";
  const verdict = attempt.correct ? "right" : attempt.boxed ? "wrong" : `no answer in the format${unmarked}`;
  const length = ` · ${attempt.tokens} tokens${attempt.finished ? "" : ", cut off"}`;
  const pieces = attempt.pieces.map((piece, number) => (number % 2 ? element("mark", "", piece) : piece));
  const graded = attempt.graded ? [element("b", attempt.correct ? "right" : "wrong", verdict), " "] : [];
  const terms = [...(attempt.reward === null ? [] : [["reward", attempt.reward]]), ...attempt.terms];
  const scored = terms.map(([name, value]) => `${name} ${+value.toFixed(3)}`).join(", ");
  const heading = element("p", "note", `${title}: `, ...graded, scored, length);
  return element("div", "", heading, element("pre", "", ...pieces));
}

function card([question, gold, before, after]) {
  const [first, second] = chosenSet().sides;
  const sides = [...(before ? [side(first, before)] : []), side(second, after)];
  return element(
    "article", "",
    element("p", "question", question),
    ...(gold ? [element("p", "note", "Gold: ", element("b", "", gold))] : []),
    element("div", "pair", ...sides),
  );
}

function show(from) {
  start = from;
  const page = matches.slice(start, start + PAGE_SIZE);
  byId("rows").replaceChildren(...page.map(card));
  byId("count").textContent = page.length ? `${start + 1} to ${start + page.length} of ${matches.length}` : "None match";
  // A disabled button would drop the keyboard's focus.
  byId("previous").setAttribute("aria-disabled", start === 0);
  byId("next").setAttribute("aria-disabled", start + PAGE_SIZE >= matches.length);
}

function turn(pages) {
  const from = start + pages * PAGE_SIZE;
  if (from >= 0 && from < matches.length) show(from);
}

function offer(id, names, wanted) {
  byId(id).replaceChildren(...names.map((name) => new Option(name, name, false, name === wanted)));
}

function filter() {
  const folded = (text) => text.toLowerCase().replace(/\s+/g, " ").trim();
  const isWanted = outcomesOf(chosenSet())[byId("outcome").value];
  const textsOf = PLACES[byId("place").value];
  const words = folded(byId("search").value);
  const isFound = (row) => !words || textsOf(row).some((text) => folded(text).includes(words));
  matches = chosenSet().rows.filter((row) => isWanted(row[2], row[3]) && isFound(row));
  show(0);
}

function restore(state) {
  offer("set", sets.map((set) => set.name), state.set);
  offer("outcome", Object.keys(outcomesOf(chosenSet())), state.outcome);
  const hasGolds = sets.some((set) => set.rows[0][3].graded);
  offer("place", Object.keys(PLACES).filter((name) => hasGolds || name !== "Gold"), state.place);
  byId("search").value = state.search ?? "";
  filter();
}

// The browser's own way restores the controls after Back, and not the list.
const stateOfControls = () => Object.fromEntries(CONTROLS.map((id) => [id, byId(id).value]));
for (const id of CONTROLS) {
  byId(id).addEventListener("input", () => {
    if (id === "set") offer("outcome", Object.keys(outcomesOf(chosenSet())), byId("outcome").value);
    filter();
    history.replaceState(stateOfControls(), "");
  });
}
for (const link of document.querySelectorAll("a[data-set]")) {
  link.addEventListener("click", () => restore({ set: link.dataset.set, outcome: "Changed" }));
}
window.addEventListener("hashchange", () => history.replaceState(stateOfControls(), ""));
byId("previous").addEventListener("click", () => turn(-1));
byId("next").addEventListener("click", () => turn(1));
restore(history.state ?? {});
