
// Channels, consumers, and the panel about one channel.

const firstRows = 10, mostRows = 1000, mostDays = 10, consumersEvery = 2000;
const limits = {channels: firstRows, consumers: firstRows};
const searched = () => byId("search").value;
const count = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
const minute = time => time ? time.slice(0, 16).replace("T", " ") : "–";
const range = ({start, end}) => element("td", `${whole(start)}\u00a0– ${whole(end)}`, "number folding extra");
const query = parameters => "?" + new URLSearchParams(parameters);

// visible spells out the characters that would hide or reorder text.
const visible = text => text.replace(/[^\P{C}\n\t]/gu, character => `\\u{${character.codePointAt(0).toString(16)}}`);

// keepAsking shows an answer only while it is the answer to the latest question. It returns a function that asks anew.
function keepAsking(every, ask, show, note) {
  let turn = 0, timer;
  return async function again() {
    const mine = ++turn;
    clearTimeout(timer);
    const outcome = await ask().then(answer => ({answer}), error => ({error}));
    if (mine !== turn) return;
    if (every) timer = setTimeout(again, every);
    byId(note).parentElement.classList.toggle("outdated", Boolean(outcome.error));
    if (outcome.error) say(note, outcome.error.refused ? `Not up to date: ${outcome.error.message}.` : "Not up to date: there is no answer.");
    else show(outcome.answer);
  };
}

function channelLink(channel, stream) {
  const link = Object.assign(element("a", visible(channel)), {href: "#" + new URLSearchParams({channel, stream})});
  const node = element("td", "", "name");
  node.append(link, element("span", stream === 1 ? "" : ` stream ${stream}`, "quiet"));
  return node;
}

function producers({producers: connected, producer_names: names = []}) {
  const named = names.slice(0, 2), others = connected - named.length;
  const node = element("td", visible(named.join(", ")) + (others ? ` and ${whole(others)} more` : "") || "–", "clipped extra");
  node.title = visible(names.join(", "));
  return node;
}

function showList(id, rows, more, none) {
  fill(id, rows);
  byId(id).parentElement.hidden = rows.length === 0;
  byId("more-" + id).hidden = !more || limits[id] === mostRows;
  const empty = searched() ? `No ${id} match.` : none;
  if (byId(id).closest(".outdated")) return; // the note says why, and must stay
  say(id + "-note", !rows.length ? empty : more && limits[id] === mostRows ? "Search to find the others." : "");
}

const askChannels = keepAsking(pollEvery,
  () => get("v1/channels" + query({search: searched(), order: "busiest", limit: limits.channels})),
  ({channels, more}) => showList("channels", channels.map(c => [
    channelLink(c.name, c.stream), badge(c.state), number(c.state === "active" ? short(c.messages_per_s) : "–"), producers(c),
    number(whole(c.days)), element("td", c.daily ? `${c.daily.at} ${c.daily.zone}` : "–", "folding extra"),
    range(c), extra(number(size(c.bytes))),
  ]), more, "None yet. Start one with clusterctl record."),
  "channels-note");

let consumers = [];

function consumerState(c) {
  const node = badge(c.at_risk ? "at risk" : c.state);
  node.title = c.problem ?? "";
  return node;
}

function showConsumers() {
  const text = searched().toLowerCase();
  const found = consumers.filter(c => c.name.toLowerCase().includes(text) || c.channel.toLowerCase().includes(text));
  // Lags may be a Number and a BigInt, which can be compared but not subtracted.
  found.sort((a, b) => Boolean(b.problem) - Boolean(a.problem) || (b.lag > a.lag) - (b.lag < a.lag));
  showList("consumers", found.slice(0, limits.consumers).map(c => [
    element("td", visible(c.name), "name"), channelLink(c.channel, c.stream), consumerState(c), number(whole(c.lag)),
    extra(number(c.oldest_unread ? age(c.age_seconds) : c.lag ? "?" : "–")), extra(number(whole(c.position))),
  ]), found.length > limits.consumers, "None yet. Start one with clusterctl replay --consumer.");
}

const askConsumers = keepAsking(consumersEvery, () => get("v1/consumers"), all => { consumers = all; showConsumers(); }, "consumers-note");

// The address names the channel that is open, so that it can be shared and the back button closes it.
function opened() {
  const named = new URLSearchParams(location.hash.slice(1));
  return named.has("channel") ? {channel: named.get("channel"), stream: named.get("stream") ?? "1"} : undefined;
}

let previews = [];

function asHex(bytes) {
  return Array.from(bytes, byte => byte.toString(16).padStart(2, "0")).join(" ");
}

// A character that the cut has split is left out, rather than shown as if it were malformed.
const asText = (bytes, cut) => visible(new TextDecoder("utf-8", {ignoreBOM: true}).decode(bytes, {stream: cut}));

function showPreviews() {
  const hex = byId("as-hex").checked;
  replace(byId("messages"), previews.toReversed().map(m => {
    const head = Uint8Array.from(atob(m.head_base64), character => character.charCodeAt(0)), cut = head.length < m.size;
    const extent = cut ? `the first ${whole(head.length)} of ${whole(m.size)} bytes` : count(m.size, "byte");
    const about = element("p", "", "quiet"), item = element("li");
    about.append(element("b", whole(m.position)), ...[m.time.replace("T", " ").replace(/(\.\d{6})\d+/, "$1").replace("Z", " UTC"),
      visible(m.producer), extent].map(text => element("span", text)));
    item.append(about, element("pre", (hex ? asHex(head) : asText(head, cut)) + (cut ? " …" : "")));
    return item;
  }));
}

const askDays = keepAsking(0,
  () => get("v1/recordings" + query({...opened(), order: "newest", limit: mostDays + 1})),
  days => {
    fill("days", days.slice(0, mostDays).map(r => [
      plain(r.id), extra(plain(r.day ?? "–")), badge(r.state), plain(minute(r.created)), extra(plain(minute(r.stopped))),
      range(r), number(whole(BigInt(r.end) - BigInt(r.start))),
    ]));
    say("days-note", days.length > mostDays ? "clusterctl list shows the earlier ones." : "");
  }, "days-note");

// A name is ambiguous while several Aeron publishers have a recording each. The newest then stands for them.
async function newestMessages(name) {
  try {
    return await get("v1/channels/preview" + query(name));
  } catch (error) {
    if (error.code !== "invalid") throw error;
    const [newest] = await get("v1/recordings" + query({...name, order: "newest", limit: 1}));
    return get("v1/channels/preview" + query({recording: newest.id}));
  }
}

// Messages are fetched only when asked for, since they may be large, and so that they hold still to be read.
const askPreviews = keepAsking(0, () => newestMessages(opened()), found => {
  previews = found;
  showPreviews();
  say("messages-note", found.length ? "" : "It has no messages.");
}, "messages-note");

function refreshPanel() {
  askDays();
  askPreviews();
}

function showPanel() {
  const name = opened(), panel = byId("panel");
  if (!name) return panel.close();
  say("opened", visible(name.channel) + (name.stream === "1" ? "" : `, stream ${name.stream}`));
  previews = [];
  showPreviews();
  fill("days", []);
  say("days-note", "");
  say("messages-note", "Reading…");
  if (!panel.open) panel.showModal();
  refreshPanel();
}

addEventListener("hashchange", showPanel);
byId("panel").addEventListener("close", () => opened() && !byId("panel").open && history.pushState(null, "", location.pathname));
byId("close").addEventListener("click", () => byId("panel").close());
byId("refresh").addEventListener("click", refreshPanel);
byId("encoding").addEventListener("change", showPreviews);
byId("search").addEventListener("input", () => {
  limits.channels = limits.consumers = firstRows;
  askChannels();
  showConsumers();
});
for (const [id, show] of [["channels", askChannels], ["consumers", showConsumers]]) {
  byId("more-" + id).addEventListener("click", () => {
    limits[id] = Math.min(4 * limits[id], mostRows);
    show();
  });
}

askChannels();
askConsumers();
showPanel();
