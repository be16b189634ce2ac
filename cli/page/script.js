"use strict";

// Keys and errors come from messages, so all text enters the page as text nodes, never as markup.

const PERIOD_MS = 1000;
const LONGEST_HISTORY = 300; // seconds
const SHORTEST_AXIS = 30;
const PERIODS = { 1: "a second", 60: "a minute", 3600: "an hour", 86400: "a day" };
const views = new Map();
let answeredAt = null;
let allEnded = false;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const count = (n) => n.toLocaleString("en");
const brief = (n) => n.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
const percent = (share) => `${Math.round(share * 100)}%`;
const color = (name) => `var(--${name}, var(--soft))`;
const total = (numbers) => numbers.reduce((sum, n) => sum + n, 0);

function duration(seconds) {
  if (seconds < 1) return seconds > 0 ? `${brief(seconds * 1000)} ms` : "0";
  if (seconds < 120) return `${brief(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${brief(seconds / 3600)} h` : `${brief(seconds / 86400)} d`;
}

const roughly = (seconds) => seconds > 0 ? duration(Math.ceil(seconds)) : "0 s";

// Interpolates within a bucket, as Prometheus does.
function quantile(buckets, counts, q) {
  let rank = q * total(counts);
  for (const [i, inBucket] of counts.entries()) {
    const from = i > 0 ? buckets[i - 1].up_to : 0;
    if (inBucket > 0 && rank <= inBucket) return from + ((buckets[i].up_to ?? from) - from) * rank / inBucket;
    rank -= inBucket;
  }
  return null;
}

// What happened between two readings of a consumer.
function interval(before, after) {
  const span = after.elapsed - before.elapsed;
  const { buckets, sum } = after.delivery_latency;
  const counts = buckets.map((bucket, i) => bucket.count - before.delivery_latency.buckets[i].count);
  const failures = (reading) => reading.retried + reading.busy;
  const perSecond = (amount) => amount === null ? null : amount / after.pace.period;
  return {
    from: before.elapsed,
    to: after.elapsed,
    acked: perSecond(after.pace.messages),
    failed: (failures(after) - failures(before)) / span,
    limit: perSecond(after.pace.limit),
    mean: total(counts) > 0 ? (sum - before.delivery_latency.sum) / total(counts) : null,
    p95: quantile(buckets, counts, 0.95),
    shares: Object.fromEntries(Object.entries(after.held_back).map(
      ([cause, seconds]) => [cause, (seconds - before.held_back[cause]) / span])),
  };
}

// A round number above `value`, whose half is round too.
function axisTop(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10, 12].map((n) => n * unit).find((n) => n > value * 1.05);
}

// Clears a plot and draws its axes. Returns the plot and its two scales.
function frame(card, history, top, format) {
  const svg = card.querySelector("svg");
  const [left, right, bottom] = [46, svg.clientWidth, svg.clientHeight - 20];
  const end = history.at(-1)?.to ?? 0;
  const span = Math.max(SHORTEST_AXIS, end - (history[0]?.from ?? 0));
  const x = (time) => right - (end - time) / span * (right - left);
  const y = (value) => bottom - value / top * (bottom - 6);
  svg.replaceChildren(
    shape("text", { x: left, y: bottom + 16 }, `${duration(Math.round(span))} ago`),
    shape("text", { x: right, y: bottom + 16, "text-anchor": "end" }, "now"));
  for (const value of [0, top / 2, top]) {
    svg.append(
      shape("path", { d: `M${left} ${y(value)}H${right}`, stroke: color("line") }),
      shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)));
  }
  return { svg, x, y };
}

function legend(card, entries) {
  card.querySelector(".legend").replaceChildren(...entries.map(([label, paint]) => {
    const swatch = element("i", "");
    swatch.style.background = color(paint);
    return element("span", "", swatch, label);
  }));
}

function plotLines(card, history, format, series, scale = 1) {
  const values = series.flatMap(({ field }) => history.map((point) => (point[field] ?? 0) * scale));
  const { svg, x, y: place } = frame(card, history, axisTop(Math.max(0, ...values)), format);
  const y = (value) => place(value * scale);
  for (const { field, paint, dashed, filled } of series) {
    const points = history.filter((point) => point[field] !== null);
    if (points.length === 0) continue;
    const line = points.map((point, i) =>
      `${points[i - 1]?.to === point.from ? "" : `M${x(point.from)} ${y(point[field])}`}L${x(point.to)} ${y(point[field])}`).join("");
    if (filled) {
      svg.append(shape("path", { d: `${line}V${y(0)}H${x(points[0].from)}Z`, fill: color(paint), opacity: 0.12 }));
    }
    svg.append(shape("path", {
      d: line, fill: "none", stroke: color(paint), "stroke-width": dashed ? 1.5 : 2,
      "stroke-linejoin": "round", "stroke-dasharray": dashed ? "5 4" : "none", class: field,
    }));
  }
  legend(card, series.map(({ label, paint }) => [label, paint]));
}

function plotShares(card, history, now) {
  const { svg, x, y } = frame(card, history, 1, percent);
  for (const { from, to, shares } of history) {
    let below = 0;
    for (const [cause, share] of Object.entries(shares).filter(([, part]) => part > 0.001)) {
      svg.append(shape("rect", {
        x: x(from), width: x(to) - x(from), y: y(below + share), height: y(below) - y(below + share),
        fill: color(cause), "shape-rendering": "crispEdges",
      }));
      below += share;
    }
  }
  const recent = (cause) => history.some(({ shares }) => shares[cause] > 0.01);
  legend(card, Object.entries(now.held_back)
    .filter(([cause, seconds]) => recent(cause) || seconds > now.elapsed / 100)
    .sort((a, b) => b[1] - a[1])
    .map(([cause, seconds]) => [`${cause} ${percent(seconds / now.elapsed)}`, cause]));
}

// Redraws only on a change, so that text can be selected.
function redraw(place, children) {
  const fresh = children.filter((child) => child);
  const same = fresh.length === place.children.length &&
    fresh.every((child, i) => child.isEqualNode(place.children[i]));
  if (!same) place.replaceChildren(...fresh);
}

// A column is a title and a class. A card with no rows is hidden.
function table(card, columns, rows, footnote = "") {
  const cell = (tag, i, value) => element(tag, columns[i][1], typeof value === "number" ? count(value) : value ?? "");
  card.hidden = rows.length === 0;
  redraw(card.querySelector(".rows"), [
    element("table", "",
      element("tr", "", ...columns.map(([title], i) => cell("th", i, title))),
      ...rows.map((row) => element("tr", "", ...row.map((value, i) => cell("td", i, value))))),
    footnote && element("span", "soft", footnote)]);
}

// Each is redrawn by itself, so that a command stays selected while its text counts down.
function showFindings(place, findings) {
  while (place.children.length > findings.length) place.lastChild.remove();
  for (const [i, { cause, blame, level, text, command }] of findings.entries()) {
    const card = place.children[i] ?? place.appendChild(element("div", "", element("p", ""), element("div", "")));
    const headed = blame && !["empty", "pause"].includes(blame);
    card.className = `finding card ${level}`;
    card.dataset.cause = cause;
    redraw(card.firstChild, [
      headed && element("b", "", `Held back by ${blame}: `),
      element("span", "", headed ? text : text.replace(/^(it|the|key) /, (word) => word[0].toUpperCase() + word.slice(1)))]);
    redraw(card.lastChild, [command && element("code", "", ...command.split(/( +)/).map((word) => word.trim() ? element("span", "", word) : word))]);
  }
}

function outlook(now) {
  if (now.time_left !== null) return `${roughly(now.time_left)} left`;
  return now.growing ? "growing" : "";
}

function showFigures(list, now) {
  const figure = (title, value, note = "") => element("div", "card", element("dt", "", title),
    element("dd", "", element("b", value === "unknown" ? "soft" : "", value), " ", element("span", "soft", note)));
  const { text, limit_text: limit, limit_origin: origin } = now.pace;
  const letters = now.dead_letters?.summary?.count;
  redraw(list, [
    figure("Speed", now.ended ? "–" : text ?? "–", limit ? `of ${limit}${origin === "set" ? "" : `, ${origin}`}` : ""),
    figure("Acked", count(now.acked), now.done === null ? "" : `${Math.floor(now.done * 100)}% done`),
    figure("Backlog", now.backlog === null ? "unknown" : count(now.backlog), outlook(now)),
    figure("Oldest message", now.oldest_age === null ? "unknown" : roughly(now.oldest_age)),
    figure("Running", count(now.running), `of ${count(now.concurrency)}; ${count(now.held)} held`),
    figure("Waiting", count(now.waiting), `in the store${now.parked ? `; ${count(now.parked)} in memory` : ""}`),
    figure("Failed attempts", count(now.retried), now.busy ? `and ${count(now.busy)} busy` : ""),
    figure("Rejected", count(now.rejected), letters ? `dead letters: ${count(letters)}` : "")]);
}

function showTables(find, now) {
  const byError = [["count", "number"], ["error", "text"], ["first", "number"], ["last", "number"]];
  const errorRow = (row) => [row.count, row.error, `${roughly(row.oldest_age)} ago`, `${roughly(row.newest_age)} ago`];
  const letters = now.dead_letters?.summary;
  const parked = letters?.parked ? [[letters.parked, "parked behind their key's dead letter", "", ""]] : [];
  table(find(".letters"), byError, [...(letters?.errors ?? []).map(errorRow), ...parked],
    letters && `${count(letters.count)} in all${letters.more_errors ? ", with further errors" : ""}.`);
  find(".unkept h3").textContent = now.unkept?.[0]?.dropped ? "Dropped" : "Rejected, and not stored";
  table(find(".unkept"), byError, (now.unkept ?? []).map(errorRow));
  table(find(".unhealthy"), [["name", "name"], ["last answer", "text"], ["failing for", "number"], ["next try", "number"]],
    (now.unhealthy ?? []).map((row) => [row.name, row.error, roughly(row.failing_for), `in ${roughly(row.next_try_in)}`]));
  table(find(".keys"), [["held", "number"], ["state", "word"], ["key", "name"]],
    (now.keys ?? []).map((row) => [row.held, row.state, row.key]));
  table(find(".segments"), [["id", "number"], ["position", "number"], ["held", "number"], ["state", "word"]],
    (now.segments ?? []).map((row) => [row.id, row.position, row.held, row.state]));
}

function record(view, now) {
  if (view.last && now.elapsed > view.last.elapsed) {
    view.history.push(interval(view.last, now));
    view.history = view.history.filter((point) => point.to > now.elapsed - LONGEST_HISTORY);
  }
  view.last = now;
}

function show({ section, history }, now) {
  const find = (selector) => section.querySelector(selector);
  const level = ["error", "warning"].find((worst) => now.findings.some((each) => each.level === worst));
  const { period, limit_origin: origin } = now.pace;
  find("h2").textContent = now.name;
  find(".state").textContent = now.state;
  find(".state").className = `state ${level ?? "ok"}`;
  find(".about").textContent = `${now.system}, ${now.ended ? "ran" : "up"} ${roughly(now.elapsed)}`;
  showFindings(find(".findings"), now.findings);
  showFigures(find(".figures"), now);
  find(".throughput h3").textContent = `Messages ${PERIODS[period] ?? `in ${duration(period)}`}`;
  plotLines(find(".throughput"), history, brief, [
    { field: "failed", label: "failed or busy", paint: "bad" },
    { field: "acked", label: "acked", paint: "water", filled: true },
    { field: "limit", label: origin && origin !== "set" ? `${origin} limit` : "limit", paint: "ink", dashed: true },
  ].filter(({ field }) => field === "acked" || history.some((point) => point[field])), period);
  plotLines(find(".latency"), history, duration, [
    { field: "mean", label: "mean", paint: "water" },
    { field: "p95", label: "95th percentile", paint: "concurrency" },
  ]);
  plotShares(find(".holds"), history, now);
  showTables(find, now);
}

function update(status) {
  document.getElementById("version").textContent = status.version;
  for (const [name, view] of views) {
    if (view.started !== status.started || !status.consumers.some((consumer) => consumer.name === name)) {
      view.section.remove();
      views.delete(name);
    }
  }
  for (const now of status.consumers) {
    if (!views.has(now.name)) {
      const section = document.getElementById("consumer").content.firstElementChild.cloneNode(true);
      document.querySelector("main").append(section);
      views.set(now.name, { section, history: [], last: null, started: status.started });
    }
    record(views.get(now.name), now);
    show(views.get(now.name), now);
  }
  answeredAt = new Date();
  allEnded = status.consumers.every((consumer) => consumer.ended);
}

// Silence after the end of a run is no cause for alarm.
function showConnection(answered) {
  const time = answeredAt?.toLocaleTimeString("en-GB");
  const since = answeredAt ? ` since ${time}, ${roughly((new Date() - answeredAt) / 1000)} ago: these figures are stale` : "";
  document.body.classList.toggle("stale", !answered && !allEnded);
  document.getElementById("connection").textContent =
    allEnded ? `Ended at ${time}` : answered ? "Live" : `No answer${since}`;
}

// With `?page`, a run that ends waits a moment for this page to hear of it.
async function refresh() {
  const status = await fetch("status?page", { signal: AbortSignal.timeout(3000) })
    .then((response) => response.json(), () => null).catch(() => null);
  setTimeout(refresh, PERIOD_MS);
  if (status) update(status);
  showConnection(status !== null);
}

addEventListener("resize", () => views.forEach((view) => show(view, view.last)));
refresh();
