// The browser of completions. Text enters the page as text nodes only.
const PAGE_SIZE = 10;
const OUTCOMES = {
  "All": () => true,
  "Wrong before, right after": (before, after) => before && !before.correct && after.correct,
  "Right before, wrong after": (before, after) => before?.correct && !after.correct,
  "Right but unmarked before": (before) => before && !before.correct && (before.lenient || before.forced),
  "Right after": (_, after) => after.correct,
  "Wrong after": (_, after) => !after.correct,
  "No marked answer after": (_, after) => !after.boxed,
  "Cut off after": (_, after) => !after.finished,
};
const BY_REWARD = {
  "Higher reward after": (before, after) => before && after.reward > before.reward,
  "Lower reward after": (before, after) => before && after.reward < before.reward,
};

const byId = (id) => document.getElementById(id);
const sets = JSON.parse(byId("completions").textContent);
let matches = [];
let start = 0;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function side(title, attempt) {
  const unmarked = attempt.lenient ? ", right if read leniently" : attempt.forced ? ", right when forced" : "";
  const verdict = attempt.correct ? "right" : attempt.boxed ? "wrong" : `no marked answer${unmarked}`;
  const length = ` · ${attempt.tokens} tokens${attempt.finished ? "" : ", cut off"}`;
  const pieces = attempt.pieces.map((piece, number) => (number % 2 ? element("mark", "", piece) : piece));
  const graded = attempt.graded ? [element("b", attempt.correct ? "right" : "wrong", verdict), " "] : [];
  const terms = [...(attempt.reward === null ? [] : [["reward", attempt.reward]]), ...attempt.terms];
  const scored = terms.map(([name, value]) => `${name} ${+value.toFixed(3)}`).join(", ");
  const heading = element("p", "note", `${title}: `, ...graded, scored, length);
  return element("div", "", heading, element("pre", "", ...pieces));
}

function card([question, gold, before, after]) {
  const sides = [...(before ? [side("Before", before)] : []), side("After", after)];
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
  byId("previous").disabled = start === 0;
  byId("next").disabled = start + PAGE_SIZE >= matches.length;
}

function filter() {
  const wanted = { ...OUTCOMES, ...BY_REWARD }[byId("outcome").value];
  const words = byId("search").value.toLowerCase();
  const holds = (text) => text?.toLowerCase().includes(words);
  matches = sets[byId("set").selectedIndex].rows.filter(
    ([question, gold, before, after]) =>
      wanted(before, after) && (!words || [question, gold, before?.pieces.join(""), after.pieces.join("")].some(holds)),
  );
  show(0);
}

byId("set").append(...sets.map((set) => new Option(set.name)));
const firsts = sets.map((set) => set.rows[0][3]);
const offered = [
  ...(firsts.some((one) => one.graded) ? Object.keys(OUTCOMES) : ["All", "Cut off after"]),
  ...(firsts.some((one) => one.reward !== null) ? Object.keys(BY_REWARD) : []),
];
byId("outcome").append(...offered.map((name) => new Option(name)));
for (const id of ["set", "outcome", "search"]) byId(id).addEventListener("input", filter);
byId("previous").addEventListener("click", () => show(start - PAGE_SIZE));
byId("next").addEventListener("click", () => show(start + PAGE_SIZE));
filter();
