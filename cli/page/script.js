"use strict";

// Keys and errors come from messages, so all text enters the page as text nodes, never as markup.

const PERIOD_MS = 1000;
const LONGEST_HISTORY = 300; // seconds
const SHORTEST_AXIS = 30;
const views = new Map();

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
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${brief(seconds / 3600)} h`;
}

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
  return {
    from: before.elapsed,
    to: after.elapsed,
    acked: (after.acked - before.acked) / span,
    failed: (failures(after) - failures(before)) / span,
    limit: after.rate_limit,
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

function plotLines(card, history, format, series) {
  const values = series.flatMap(({ field }) => history.map((point) => point[field] ?? 0));
  const { svg, x, y } = frame(card, history, axisTop(Math.max(0, ...values)), format);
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
function table(card, columns, rows, whenEmpty, footnote = "") {
  const place = card.querySelector(".rows");
  const cell = (tag, i, value) => element(tag, typeof rows[0][i] === "number" ? "number" : "",
    typeof value === "number" ? count(value) : String(value ?? ""));
  const fresh = element("div", "rows", ...rows.length === 0 ? [element("span", "soft", whenEmpty)] : [
    element("table", "",
      element("tr", "", ...columns.map((title, i) => cell("th", i, title))),
      ...rows.map((row) => element("tr", "", ...row.map((text, i) => cell("td", i, text))))),
    element("span", "soft", footnote)]);
  if (!place.isEqualNode(fresh)) place.replaceChildren(...fresh.childNodes);
}

function showHold(banner, now, history, advice) {
  const recent = history.slice(-3);
  const share = (cause) => total(recent.map(({ shares }) => shares[cause]));
  const cause = Object.keys(now.held_back).reduce((a, b) => share(b) > share(a) ? b : a, now.hold);
  const detail = cause === now.hold && now.hold_detail ? ` (${now.hold_detail})` : "";
  banner.style.borderLeftColor = color(now.ended ? "empty" : cause);
  banner.replaceChildren(...now.ended ? ["This consumer has ended."]
    : [element("b", "", `Held back by ${cause}: `), advice[cause], element("span", "soft", detail)]);
}

function showFigures(list, now, last) {
  const figure = (title, value, note) => element("div", "card",
    element("dt", "", title), element("dd", "", element("b", "", value), " ", element("span", "soft", note)));
  list.replaceChildren(
    figure("Throughput", last ? `${brief(last.acked)}/s` : "–", now.rate_limit === null ? "" : `of ${brief(now.rate_limit)}`),
    figure("Acked", count(now.acked), now.done === null ? "" : `${Math.floor(now.done * 100)}% done`),
    figure("Running", count(now.running), `of ${count(now.concurrency)}`),
    figure("Held", count(now.held), now.parked ? `${count(now.parked)} parked` : ""),
    figure("Failed attempts", count(now.retried), now.busy ? `and ${count(now.busy)} busy` : ""),
    figure("Rejected", count(now.rejected), ""));
}

function showTables(find, now) {
  table(find(".segments"), ["id", "mask", "position", "held", "state"],
    (now.segments ?? []).map((row) => [row.id, row.mask, row.position, row.held, row.state]),
    "None is claimed. A queue has none.");
  table(find(".keys"), ["key", "held", "state"],
    (now.keys ?? []).map((row) => [row.key, row.held, row.throttled ? "throttled" : "flowing"]),
    "No message with a key is held.");
  table(find(".letters"), ["id", "key", "attempts", "error"],
    (now.dead_letters?.oldest ?? []).map((row) => [row.id, row.key, row.attempts, row.error]),
    now.dead_letters ? "None." : "There is no store, or it does not answer.",
    now.dead_letters?.more ? "These are the oldest. weir dead list prints them all." : "");
}

function record(view, now) {
  if (view.last && now.elapsed < view.last.elapsed) {
    view.history = []; // the process was restarted
  } else if (view.last && now.elapsed > view.last.elapsed) {
    view.history.push(interval(view.last, now));
    view.history = view.history.filter((point) => point.to > now.elapsed - LONGEST_HISTORY);
  }
  view.last = now;
}

function show({ section, history }, now, advice) {
  const find = (selector) => section.querySelector(selector);
  find("h2").textContent = now.name;
  find(".state").textContent = now.ended ? "ended" : now.ready ? "ready" : "not ready";
  find(".state").classList.toggle("ready", now.ready);
  find(".about").textContent = `${now.system}, up ${duration(Math.ceil(now.elapsed))}`;
  showHold(find(".hold"), now, history, advice);
  showFigures(find(".figures"), now, history.at(-1));
  plotLines(find(".throughput"), history, brief, [
    { field: "failed", label: "failed or busy", paint: "bad" },
    { field: "acked", label: "acked", paint: "water", filled: true },
    { field: "limit", label: "limit, in credits", paint: "ink", dashed: true },
  ].filter(({ field }) => field === "acked" || history.some((point) => point[field])));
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
    if (!status.consumers.some((consumer) => consumer.name === name)) {
      view.section.remove();
      views.delete(name);
    }
  }
  for (const now of status.consumers) {
    if (!views.has(now.name)) {
      const section = document.getElementById("consumer").content.firstElementChild.cloneNode(true);
      document.querySelector("main").append(section);
      views.set(now.name, { section, history: [], last: null });
    }
    record(views.get(now.name), now);
    show(views.get(now.name), now, status.advice);
  }
}

async function refresh() {
  const connection = document.getElementById("connection");
  const status = await fetch("status", { signal: AbortSignal.timeout(5000) })
    .then((response) => response.json(), () => null).catch(() => null);
  connection.textContent = status ? "Live" : "No answer: these figures are stale";
  connection.classList.toggle("lost", !status);
  setTimeout(refresh, PERIOD_MS);
  if (status) update(status);
}

refresh();
