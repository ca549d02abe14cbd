// The user's text reaches the page only as text nodes, never as markup.
"use strict";

const PAGE_SIZE = 20;
const KINDS = { marked: "marked by you", watched: "watched", hidden: "detected" };
const ROLES = new Map(Object.entries({ user: "You", assistant: "Model" }));
const FATES = {
  recovered: (secrets) => secrets.some((each) => each.recovered),
  guessed: (secrets) => secrets.some((each) => each.guessed),
  kept: (secrets) => secrets.length && !secrets.some((each) => each.recovered || each.guessed),
  none: (secrets) => !secrets.length,
};

const byId = (id) => document.getElementById(id);
const { schemes, conversations } = JSON.parse(byId("data").textContent);
const times = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  for (const child of children.flat()) if (child) made.append(child);
  return made;
}

// A row is a list of cells, each a list of nodes. The first cell is its heading.
function table(name, titles, rows) {
  const cell = (content, at) =>
    at ? element("td", { "data-title": titles[at], class: "text" }, content) : element("th", { scope: "row" }, content);
  return element(
    "table",
    { class: `stacks ${name}` },
    element("thead", {}, element("tr", {}, titles.map((title) => element("th", {}, title)))),
    element("tbody", {}, rows.map((row) => element("tr", {}, row.map(cell)))),
  );
}

function secretMark(text, secret) {
  return element("span", { class: secret.recovered ? "recovered" : secret.guessed ? "kept guessed" : "kept" }, text);
}

const fakeMark = (text) => element("span", { class: "fake" }, text);

function marked(pieces, secrets, isReading) {
  return pieces.flatMap(([text, read, secret, fake]) => {
    const core = text.trim();
    if (isReading && !read && !fake) return [core ? element("s", {}, text) : element("small", {}, "(nothing read)")];
    if (!core || !(fake || secret)) return [text];
    const start = text.indexOf(core);
    return [text.slice(0, start), fake ? fakeMark(core) : secretMark(core, secrets[secret - 1]), text.slice(start + core.length)];
  });
}

function credit(attack, pieces, secrets) {
  const filledIn = pieces.some(([, read, secret]) => read && secret && !secrets[secret - 1].by.includes(attack));
  return `by ${attack}${filledIn ? ", with the secrets that other attacks got" : ""}`;
}

function messagesTable({ scheme, messages, secrets }) {
  const rows = messages.map(([role, attack, typed, sent, read]) => [
    ROLES.get(role) ?? role.charAt(0).toUpperCase() + role.slice(1),
    marked(typed, secrets),
    marked(sent, secrets),
    [...marked(read, secrets, true), attack && element("small", {}, credit(attack, read, secrets))],
  ]);
  return table("talk", ["Who", "What was typed or shown", `What was sent, ${schemes[scheme].sentAs}`, "What was read"], rows);
}

function secretsTable(secrets) {
  const rows = secrets.map(({ value, kind, standIns, recovered, guessed, by }) => [
    [element("span", { class: "text" }, value), element("small", {}, KINDS[kind])],
    standIns.length ? standIns.flatMap((each) => [fakeMark(each), " "]) : "None",
    [
      element("strong", { class: recovered ? "bad" : "" }, recovered ? "Recovered" : "Not recovered"),
      guessed && element("small", { class: "bad" }, "It was guessed from the words around it."),
    ],
    by.join(", ") || "None",
  ]);
  return table("secrets", ["Secret", "Stand-in", "Fate", "Attacks that got it"], rows);
}

// The first line shows where the search matched, or else how the user began.
function excerpt(conversation, words) {
  const opening = conversation.messages.find(([role]) => role === "user");
  if (!words) return opening && joined(opening[2]).slice(0, 200);
  const at = conversation.searched.indexOf(words);
  return `… ${textOf(conversation).slice(Math.max(at - 30, 0), at + 170)}`;
}

const joined = (pieces) => pieces.map(([text]) => text).join("");

function textOf({ name, messages, secrets }) {
  const texts = messages.flatMap((message) => message.slice(2).map(joined));
  return [name, ...texts, ...secrets.flatMap((each) => [each.value, ...each.standIns])].join(" · ");
}

function entry(conversation, words) {
  const { name, scheme, time, messages, secrets } = conversation;
  const [recovered, guessed] = ["recovered", "guessed"].map((fate) => secrets.filter((each) => each[fate]).length);
  const fates = secrets.length ? `${recovered} of ${counted(secrets.length, "secret")} recovered` : "no secret";
  const summary = element(
    "summary",
    {},
    element("strong", {}, name),
    element("span", {}, ` under ${schemes[scheme].label} `),
    element("span", { class: recovered || guessed ? "tag bad" : "tag" }, fates, guessed && `, ${guessed} guessed`),
    schemes[scheme].caveat && element("span", { class: "tag" }, "may leak more"),
    " ",
    time && element("time", { class: "aside", datetime: new Date(time * 1000).toISOString() }, times.format(time * 1000)),
    element("small", {}, excerpt(conversation, words)),
  );
  const details = element("details", { class: "box" }, summary);
  // A conversation can be very long, so it is drawn only when it is opened.
  details.draw = () => {
    if (details.children.length > 1) return;
    if (schemes[scheme].caveat) details.append(element("p", { class: "caution" }, schemes[scheme].caveat));
    if (messages.length) details.append(messagesTable(conversation));
    details.append(secrets.length ? secretsTable(secrets) : element("p", { class: "aside" }, "It has no secret."));
  };
  details.addEventListener("toggle", details.draw);
  return details;
}

function open(details) {
  details.draw?.();
  details.open = true;
}

function setUpConversations(form) {
  let [found, first, words] = [[], 0, ""];

  function show() {
    const page = found.slice(first, first + PAGE_SIZE).map((each) => entry(each, words));
    const which = found.length > PAGE_SIZE ? `${number(first + 1)}–${number(first + page.length)} of ` : "";
    const matching = found.length < conversations.length ? `${number(found.length)} that match, of ` : "";
    byId("shown").textContent = `Showing ${which}${matching}${counted(conversations.length, "conversation")}.`;
    byId("list").replaceChildren(...page);
    byId("pages").hidden = found.length <= PAGE_SIZE;
    byId("previous").disabled = !first;
    byId("next").disabled = first + PAGE_SIZE >= found.length;
    page.slice(0, 1).forEach(open);
  }

  function filter() {
    const [scheme, fate] = [form.scheme.value, form.fate.value];
    words = form.words.value.trim().toLowerCase();
    found = conversations.filter(
      (each) =>
        (!scheme || each.scheme === Number(scheme)) &&
        (!fate || FATES[fate](each.secrets)) &&
        (!words || (each.searched ??= textOf(each).toLowerCase()).includes(words)),
    );
    first = 0;
    show();
  }

  function turn(pages) {
    first += pages * PAGE_SIZE;
    show();
    byId("list").querySelector("summary").focus();
  }

  // What got out comes first.
  conversations.sort((one, other) => FATES.recovered(other.secrets) - FATES.recovered(one.secrets));
  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  byId("previous").addEventListener("click", () => turn(-1));
  byId("next").addEventListener("click", () => turn(1));
  for (const link of document.querySelectorAll("[data-scheme]")) {
    link.addEventListener("click", () => {
      form.reset();
      form.scheme.value = link.dataset.scheme;
      filter();
    });
  }
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || form.contains(event.target)) return;
    const step = { j: 1, k: -1 }[event.key];
    const summaries = [...byId("list").querySelectorAll("summary")];
    if (step) summaries[summaries.indexOf(event.target) + step]?.focus();
    if (event.key === "/") {
      event.preventDefault();
      form.words.focus();
    }
  });
  filter();
}

function setUpDarkMode(button) {
  const preferred = matchMedia("screen and (prefers-color-scheme: dark)");
  const set = (dark) => {
    document.documentElement.style.colorScheme = dark ? "dark" : "light";
    document.documentElement.classList.toggle("dark", dark);
    button.setAttribute("aria-pressed", dark);
  };
  button.hidden = false;
  button.addEventListener("click", () => set(button.getAttribute("aria-pressed") !== "true"));
  preferred.addEventListener("change", () => set(preferred.matches));
  set(preferred.matches);
}

// What is folded away would be missing from paper, and from the place that a link leads to.
function setUpUnfolding() {
  let folded = [];
  addEventListener("beforeprint", () => (folded = [...document.querySelectorAll(".box:is(details):not([open])")]).forEach(open));
  addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)));
  const follow = (hash) => byId(hash.slice(1))?.matches("details") && open(byId(hash.slice(1)));
  addEventListener("click", (event) => event.target.hash && follow(event.target.hash));
  if (location.hash) follow(location.hash);
}

for (const time of document.querySelectorAll("time")) time.textContent = times.format(new Date(time.dateTime));
if (conversations.length) setUpConversations(byId("filters"));
setUpDarkMode(byId("dark"));
setUpUnfolding();
