"use strict";

const pollEvery = 1000, patience = 5000;
const shortestChart = 30e3, longestChart = 300e3;
const byId = id => document.getElementById(id);

// Every string reaches the page through textContent.
function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), {textContent: text, className});
}

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

function cell(...children) {
  const node = element("td");
  node.append(...children);
  return node;
}

const plain = text => element("td", text);
const number = text => element("td", text, "number");
const badge = state => cell(element("span", state, "badge " + state.replace(" ", "-")));

// extra marks a cell that a narrow screen does without.
function extra(node) {
  node.classList.add("extra");
  return node;
}

// replace leaves alone what has not changed, so that a selection outlives the next poll.
function replace(parent, nodes) {
  nodes.forEach((node, i) => {
    const old = parent.children[i];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.children.length > nodes.length) parent.lastElementChild.remove();
}

function say(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function fill(id, rows) {
  replace(byId(id), rows.map(cells => {
    const row = element("tr");
    row.append(...cells);
    return row;
  }));
}

const whole = n => n.toLocaleString("en");
const short = new Intl.NumberFormat("en", {notation: "compact", maximumSignificantDigits: 3}).format;
const duration = s => s === 0 ? "0" : s < 1e-3 ? short(s * 1e6) + " µs" : s < 1 ? short(s * 1e3) + " ms" : short(s) + " s";

function size(bytes) {
  const power = Math.floor(Math.log2(Math.max(bytes, 1) * 1.024) / 10);
  return (bytes / 1024 ** power).toFixed(power ? 1 : 0) + " " + ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power];
}

async function get(path) {
  const response = await fetch(new URL(path, location.origin + location.pathname), {cache: "no-store", signal: AbortSignal.timeout(patience)});
  // A position may be too large for a Number.
  const body = JSON.parse(await response.text(), (_, value, context) =>
    value > Number.MAX_SAFE_INTEGER && typeof value === "number" && /^\d+$/.test(context?.source) ? BigInt(context.source) : value);
  if (!response.ok) throw Object.assign(new Error(body.error.message), {refused: true, code: body.error.code});
  return body;
}

function catchUp({catch_up: progress, source}) {
  if (!progress) return plain("");
  const bar = Object.assign(element("progress"), {max: 100, value: progress.percent});
  const outlook = progress.not_gaining ? "not gaining" : `${whole(Math.ceil(progress.seconds_left))} s left`;
  const text = `${Math.floor(progress.percent)}% from ${source}, ${outlook}`;
  return cell(bar, element("span", text, "quiet"));
}

function showHealth(health) {
  say("health", health);
  byId("health").className = "badge " + health;
  document.title = `${health} · Tapedeck`;
}

function preference({preferred_leader: preferred}) {
  if (!preferred) return "";
  return preferred.wait_s ? ` (${preferred.name} is preferred, once well for ${whole(preferred.wait_s)} s)` : " (preferred)";
}

function age(seconds) {
  const [unit, length] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, length]) => seconds >= 2 * length) ?? ["s", 1];
  return `${whole(Math.floor(seconds / length))} ${unit}`;
}

const counted = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;

function backedUp({backup}) {
  if (!backup) return "";
  const locked = backup.locked_objects ? `, locked objects: ${whole(backup.locked_objects)}` : "";
  return backup.covers ? `, backed up ${age(backup.age_s)} ago${locked}` : ", not yet backed up";
}

function siteLag({lag, lag_seconds: seconds}) {
  const measures = [];
  if (lag !== undefined) measures.push(counted(lag, "message"));
  if (seconds !== undefined) measures.push(seconds < 10 ? duration(seconds) : age(seconds));
  return measures.join(", ") || "–";
}

function siteNote(site) {
  const notes = [];
  if (site.role === "standby") {
    notes.push(`Purges and truncations are followed after ${age(site.delay_seconds ?? 0)}.`);
    if (site.delayed_count) notes.push(`It is delaying ${counted(site.delayed_count, "change")}.`);
  }
  if (site.set_aside) notes.push(`It has set aside messages that only it had, in ${counted(site.set_aside_count, "place")}.`);
  if (site.delayed_count || site.set_aside) notes.push('"clusterctl standby status" lists them.');
  return notes.join(" ");
}

function showSite({site}) {
  byId("role").hidden = byId("sites").hidden = !site;
  // The charts count what producers add, and would show a busy standby as idle.
  document.body.classList.toggle("read-only", Boolean(site) && site.role !== "primary");
  if (!site) return;
  say("role", site.role);
  byId("role").className = "badge " + site.role;
  say("generation", `generation ${site.generation}`);
  const row = (id, addresses, role, state, lag = "") => [
    element("td", id, "name"), extra(element("td", addresses, "folding")), plain(role),
    state ? badge(state.replace("_", " ")) : plain(""), element("td", lag, "number folding"),
  ];
  const other = (partner, role, state) => row(partner.cluster_id, partner.addresses.join(", "), role, state);
  const isStandby = site.role === "standby";
  fill("site-rows", [
    row(site.cluster_id, "this cluster", site.role, site.switching ? "switching" : site.state, isStandby ? siteLag(site) : ""),
    ...(site.source ? [other(site.source, isStandby ? "source" : "successor")] : []),
    ...(site.former_source ? [other(site.former_source, "former source", "not told")] : []),
    ...(site.standbys ?? []).map(standby => other(standby, "standby", standby.silent ? "silent" : "heard")),
  ]);
  say("sites-note", siteNote(site));
}

function showStatus(status) {
  showHealth(status.health);
  showSite(status);
  const spare = status.health === "unavailable" ? "" : `, can lose ${status.can_lose} more ${status.can_lose === 1 ? "member" : "members"}`;
  say("summary", status.leader ? `leader ${status.leader}${preference(status)}, epoch ${status.epoch}${spare}${backedUp(status)}` : "no leader");
  say("cluster", `cluster ${status.cluster_id}`);

  byId("trouble").hidden = status.problems.length === 0;
  replace(byId("problems"), status.problems.map(problem => element("li", problem)));
  byId("advice").hidden = !status.next;
  say("next", status.next ?? "");

  const anyAeron = status.members.some(m => m.aeron);
  byId("aeron").hidden = !anyAeron;
  fill("members", status.members.map(m => [
    element("td", m.name, "name"), extra(plain(m.address)), ...(anyAeron ? [extra(plain(m.aeron ?? "–"))] : []),
    plain(m.role), badge(m.state), extra(catchUp(m)),
    number(m.lag === undefined ? "–" : whole(m.lag)),
    number(m.disk_total_bytes ? size(m.disk_free_bytes ?? 0) : "–"), extra(number(m.version ?? "–")),
  ]));
}

let lastHeard;

async function pollStatus() {
  let failure;
  try {
    showStatus(await get("v1/status"));
    lastHeard = new Date();
  } catch (error) {
    failure = error.refused ? `This member cannot give a status: ${error.message}.`
      : `The member at ${location.host} is not answering. The others may be well: open the page on one of them.`;
    showHealth("unknown");
    say("silence", failure + (lastHeard ? ` What follows is from ${lastHeard.toLocaleTimeString()}.` : ""));
  }
  byId("silence").hidden = !failure;
  document.body.classList.toggle("stale", Boolean(failure));
  setTimeout(pollStatus, pollEvery);
}

// quantile interpolates within a bucket, as Prometheus does.
function quantile(q, before, after) {
  const rank = q * (after.commits - before.commits);
  if (rank === 0) return undefined;
  let seconds = 0, below = 0;
  for (const [i, bucket] of after.buckets.entries()) {
    const within = bucket.commits - before.buckets[i].commits;
    if (within >= rank) return seconds + (bucket.seconds - seconds) * (rank - below) / (within - below);
    [seconds, below] = [bucket.seconds, within];
  }
  return seconds;
}

// A scale has its grid's values, and says how far up from 0 to 1 a value lies.
function linear(values) {
  const most = Math.max(10, ...values), unit = 10 ** Math.floor(Math.log10(most));
  const ceiling = unit * [1, 1.5, 2, 3, 4, 6, 8, 10].find(step => step * unit >= most);
  return {grid: [0, ceiling / 2, ceiling], height: value => value / ceiling};
}

// One slow second would flatten every other on a linear scale.
function logarithmic(values) {
  const low = Math.floor(Math.log10(Math.min(1e-4, ...values))), high = Math.ceil(Math.log10(Math.max(1e-2, ...values)));
  return {grid: Array.from({length: high - low + 1}, (_, i) => 10 ** (low + i)), height: value => (Math.log10(value) - low) / (high - low)};
}

let samples = [], totals;

// stretches splits the samples wherever one lacks the key, so that a chart shows a gap there.
function stretches(key) {
  const found = [[]];
  for (const sample of samples) {
    if (sample[key] === undefined) found.push([]);
    else found.at(-1).push(sample);
  }
  return found.filter(stretch => stretch.length > 0);
}

function chart(id, keys, fit, label) {
  const svg = byId(id), left = 52, right = svg.clientWidth - 2, top = 8, bottom = svg.clientHeight - 20;
  const now = samples.at(-1).at, span = Math.max(now - samples[0].at, shortestChart);
  const scale = fit(samples.flatMap(s => keys.flatMap(key => s[key] ?? [])));
  const x = at => right - (right - left) * (now - at) / span, y = value => bottom - (bottom - top) * scale.height(value);
  const grid = scale.grid.flatMap(value => [
    shape("line", {x1: left, x2: right, y1: y(value), y2: y(value)}),
    shape("text", {x: left - 8, y: y(value) + 4, "text-anchor": "end"}, label(value)),
  ]);
  const lines = keys.flatMap((key, n) => stretches(key).flatMap(stretch => {
    const colour = ["first", "second"][n], d = "M" + stretch.map(s => `${x(s.at)} ${y(s[key])}h0`).join("L");
    return [shape("path", {class: colour, d}), shape("path", {class: colour + " area", d: `${d}V${bottom}H${x(stretch[0].at)}`})];
  }));
  svg.replaceChildren(...grid, ...lines,
    shape("text", {x: left, y: bottom + 16}, `${Math.round(span / 1000)} s ago`),
    shape("text", {x: right, y: bottom + 16, "text-anchor": "end"}, "now"));
}

async function pollActivity() {
  // The totals cover every channel, so a credential for only some of them gets no charts.
  const hideIfForbidden = error => { byId("charts").hidden = error.code === "forbidden"; };
  const before = totals, after = totals = await get("?activity").catch(hideIfForbidden);
  if (byId("charts").hidden) return;
  const sample = {at: Date.now()};
  if (before && before.epoch === after?.epoch && after.millis > before.millis) {
    const seconds = (after.millis - before.millis) / 1000;
    sample.messages = (after.messages - before.messages) / seconds;
    sample.bytes = (after.bytes - before.bytes) / seconds;
    sample.p50 = quantile(0.5, before, after);
    sample.p99 = quantile(0.99, before, after);
  }
  samples = [...samples.filter(s => sample.at - s.at <= longestChart), sample];
  say("rate", sample.messages === undefined ? "–" : `${short(sample.messages)} messages/s, ${size(sample.bytes)}/s`);
  for (const key of ["p50", "p99"]) say(key, `${key} ${sample[key] === undefined ? "–" : duration(sample[key])}`);
  chart("rate-chart", ["messages"], linear, short);
  chart("latency-chart", ["p50", "p99"], logarithmic, duration);
  setTimeout(pollActivity, pollEvery);
}

pollStatus();
pollActivity();
