import { get, pictureOf, post, url } from "../api.js";
import { called, colour, fill, h, moment, number, percent, svg } from "../dom.js";
import { Stage, dot, loaded } from "../stage.js";
import { thumbnail } from "../tiles.js";
import { button, empty, heading, link, pill, row, select, toast } from "../ui.js";

const MOST_REMEMBERED = 4000;
const LINES = 14;
// Any two coats share some marks by chance. Those have little support, and are drawn faint.
const [CHANCE_SUPPORT, CLEAR_SUPPORT] = [2, 4];
const opacityOf = (mark) => 0.2 + 0.8 * Math.min(mark[4] / CLEAR_SUPPORT, 1) ** 2;
const tab = (sessionStorage.tab ??= Math.random().toString(36).slice(2));

/** Both pictures and their evidence. It is fetched ahead, so that the next pair is there at once. */
function pairOf(match, other) {
  const key = match.sighting.key;
  match.pairs ??= {};
  return (match.pairs[other] ??= Promise.all([
    loaded(pictureOf(key)),
    other && loaded(pictureOf(other)),
    other ? get(url`/review/evidence${{ sighting: key, other }}`).then(({ marks, support }) => marks.map((mark, index) => [...mark, support[index]]), () => []) : [],
  ]));
}

/** Two pictures that zoom together, with lines between the markings that match. */
class Comparison {
  constructor() {
    this.stages = [new Stage("The new photo"), new Stage("The known animal")];
    [this.captions, this.threads, this.marks, this.showing] = [[h(".caption"), h(".caption")], svg("svg.threads"), [], true];
    this.none = h(".nobody", h("b", "No known animal looks like it"), "If the photo is clear enough to know it again, it is new. If not, skip it.");
    this.element = h(".pair", this.stages.map((stage, side) => h(".side", this.captions[side], stage.element, side === 1 && this.none)), this.threads);
    this.stages.forEach((stage, side) => (stage.onView = () => this.#follow(side)));
  }

  show([own, other, marks], captions) {
    [this.marks, this.none.hidden, this.stages[1].element.hidden] = [marks, !!other, !other];
    [own, other].forEach((image, side) => this.stages[side].show(image?.src, image?.naturalWidth || 1, image?.naturalHeight || 1));
    captions.forEach((caption, side) => fill(this.captions[side], caption));
    this.stages[0].fit();
    this.drawMarks();
  }

  drawMarks() {
    this.stages.forEach((stage, side) => stage.draw(this.#points(side).map((point, index) => svg("g", { opacity: opacityOf(this.marks[index]) }, dot(point, colour(index), "small")))));
    this.#drawThreads();
  }

  #points(side) {
    const { width, height } = this.stages[side];
    return this.showing ? this.marks.map((mark) => [mark[2 * side] * width, mark[2 * side + 1] * height]) : [];
  }

  // The other picture goes to the same part of the animal, as the nearest matching mark places it.
  #follow(side) {
    if (this.following) return;
    this.following = true;
    const [leader, follower] = [this.stages[side], this.stages[1 - side]];
    const at = [leader.centre[0] / leader.width, leader.centre[1] / leader.height];
    const away = (mark) => Math.hypot(mark[2 * side] - at[0], mark[2 * side + 1] - at[1]);
    const [near] = this.marks.slice(0, LINES).sort((a, b) => away(a) - away(b));
    const there = at.map((share, axis) => share + (near ? near[2 * (1 - side) + axis] - near[2 * side + axis] : 0));
    follower.look([there[0] * follower.width, there[1] * follower.height], leader.zoom);
    this.following = false;
    this.#drawThreads();
  }

  #drawThreads() {
    if (!this.stages.every((stage) => stage.view)) return;
    const { left, top } = this.element.getBoundingClientRect();
    const [from, to] = this.stages.map((stage, side) => this.#points(side).slice(0, LINES).map((point) => stage.onScreen(point)));
    fill(this.threads, from.map((start, index) => start && to[index] &&
      svg("line", { x1: start[0] - left, y1: start[1] - top, x2: to[index][0] - left, y2: to[index][1] - top, stroke: colour(index), opacity: opacityOf(this.marks[index]) })));
  }
}

class Review {
  constructor(page) {
    Object.assign(this, { page, queue: [], passed: [], done: [], skipped: 0, sending: Promise.resolve() });
    [this.element, this.status, this.strip, this.comparison] = [h("div"), h("span"), h(".strip"), new Comparison()];
    const verdicts = [
      ["Same animal", "s", "yes", () => this.decide("same")], ["Different", "d", "no", () => this.decide("different")],
      ["New animal", "n", "new", () => this.decide("new")], ["Skip", "k", "", () => this.skip()],
    ];
    const extras = [
      ["Undo", "z", "quiet", () => this.undo()], ["Marks", "m", "quiet", () => this.toggleMarks()],
      ["Not an animal", "x", "quiet", () => this.decide("reject")],
    ];
    const buttons = (list) => list.map(([label, key, kind, action]) => button(label, action, { kind, key: key.toUpperCase() }));
    this.verdicts = buttons(verdicts);
    this.desk = [this.comparison.element, h(".verdicts", h(".main", this.verdicts), row(buttons(extras))), this.strip];
    page.keys({
      ...Object.fromEntries([...verdicts, ...extras].map(([, key, , action]) => [key, action])),
      ...Object.fromEntries([1, 2, 3, 4, 5].map((digit) => [digit, () => this.queue[0]?.candidates[digit - 1] && this.show(digit - 1)])),
    });
    page.every(3000, () => (this.queue.length ? null : this.refill()));
  }

  /** Keeps the match on show, and replaces those behind it. */
  async refill() {
    const but = [...this.passed.slice(-MOST_REMEMBERED), ...this.queue.slice(0, 1).map((match) => match.sighting.key)];
    const { matches, waiting } = await post("/review/next", { tab, but, species: this.page.query.species || null });
    const [current] = this.queue;
    const fresh = matches.filter(({ sighting: { key } }) => key !== current?.sighting.key && !this.passed.includes(key));
    const ahead = new Map(this.queue.map((match) => [match.sighting.key, match.pairs]));
    fresh.forEach((match) => (match.pairs = ahead.get(match.sighting.key)));
    const news = this.waiting !== (this.waiting = waiting);
    this.queue = current ? [current, ...fresh] : fresh;
    fill(this.status, waiting > 0 && `${waiting >= 9999 ? "Over 9,999" : number(waiting)} waiting. Those that move the estimate most come first.`);
    if (!current && (fresh.length || news)) await this.show();
    fresh.forEach((match) => pairOf(match, match.candidates[0]?.sighting.key));
  }

  async show(index = 0, photo = null) {
    const [match] = this.queue;
    this.onShow = null;
    if (!match) return void fill(this.element, this.finished());
    const candidate = match.candidates[index];
    const other = photo ?? candidate?.sighting.key;
    const wanted = (this.wanted = pairOf(match, other));
    const pair = await wanted;
    if (wanted !== this.wanted || match !== this.queue[0]) return;
    if (this.desk[0].parentNode !== this.element) fill(this.element, this.desk);
    const about = (one) => h("small", `${one.place}, ${moment(one.time)}${one.flank ? ` · ${one.flank} side` : ""}`);
    const { individual, decision } = match.sighting;
    const guess = individual && pill(`down as ${decision === "new" ? "new" : called(match.sighting)}`);
    const stake = match.shift > 0 && pill(`estimate ±${number(match.shift, match.shift < 1 ? 2 : 1)}`, "doubt");
    this.comparison.show(pair, [
      [row(h("b", "Who is this?"), guess, stake), about(match.sighting)],
      candidate ? [row(h("b", `Is it ${called(candidate.sighting)}?`), pill(`${percent(candidate.probability)} likely`), pair[2][0]?.[4] < CHANCE_SUPPORT && pill("only weak marks")),
        photo ? h("small", "Another photo of it") : about(candidate.sighting)] : [h("b", "Nobody we know"), h("small", match.reason ?? "No candidates are left.")],
    ]);
    this.drawStrip(match, index, other);
    this.verdicts.slice(0, 2).forEach((one) => (one.disabled = !candidate));
    this.onShow = { match, index, other };
    this.element.dataset.pair = `${match.sighting.key} ${other ?? ""}`;
    if (match.candidates[index + 1]) pairOf(match, match.candidates[index + 1].sighting.key);
  }

  drawStrip({ candidates }, index, shown) {
    const choice = (content, pressed, action, label) => button(content, action, { kind: "choice", "aria-pressed": `${pressed}`, "aria-label": label });
    const current = candidates[index];
    fill(this.strip,
      current && h("div", h("h3", "Likeliest animals"), row(candidates.map((one, position) =>
        choice([thumbnail(one.sighting.key), h("small", h("kbd", position + 1), ` ${called(one.sighting)} · ${percent(one.probability)}`)],
          position === index, () => this.show(position), `Compare with ${called(one.sighting)}`)))),
      current?.more.length > 0 && h("div", h("h3", `More of ${called(current.sighting)}`), row(current.more.map((key, position) =>
        choice(thumbnail(key), key === shown, () => this.show(index, key), `Photo ${position + 2}`)))));
  }

  finished() {
    const again = this.skipped > 0 && button(`Look at the ${this.skipped} skipped again`, this.page.reload);
    const held = this.waiting > this.skipped && "The rest are with another reviewer. They will come here if left for two minutes.";
    return empty(this.waiting ? "That is the end of the queue" : "Nothing to review",
      held || "Doubtful matches will appear here as photos arrive.", link("See the estimate", "#/overview", "primary"), again,
      this.done.length > 0 && button("Undo", () => this.undo(), { key: "Z" }));
  }

  toggleMarks() {
    this.comparison.showing = !this.comparison.showing;
    this.comparison.drawMarks();
  }

  next() {
    this.passed.push(this.queue.shift().sighting.key);
    this.show();
  }

  skip() {
    if (!this.onShow) return;
    this.skipped += 1;
    this.next();
    this.inTurn(() => this.refill());
  }

  // The next pair shows at once, while decisions go to the station one after another.
  decide(verdict) {
    const { match, index, other } = this.onShow ?? {};
    if (!match || (!other && ["same", "different"].includes(verdict))) return;
    const [key, candidates] = [match.sighting.key, [...match.candidates]];
    if (verdict === "different") match.candidates.splice(index, 1), this.show();
    else this.next();
    this.inTurn(async () => {
      try {
        const receipt = await (verdict === "reject"
          ? post("/sightings/reject", { sightings: [key], seen: match.seen })
          : post("/review", { verdict, sighting: key, other, seen: match.seen }));
        match.seen = receipt.seen;
        this.done.push({ match, candidates, decision: receipt.decision });
        toast(receipt.summary);
      } catch (error) {
        if (error.status === 409 && this.queue[0] === match) this.next();
        else if (error.status !== 409) this.putBack(match, candidates);
        throw error;
      }
      await this.refill();
    });
  }

  undo() {
    this.inTurn(async () => {
      const last = this.done.pop();
      if (!last) return toast("There is nothing of yours to undo here. History has the rest.");
      const receipt = await post(url`/history/${last.decision}/undo`);
      toast(receipt.summary);
      last.match.seen = receipt.seen;
      this.putBack(last.match, last.candidates);
    });
  }

  putBack(match, candidates) {
    this.queue = [Object.assign(match, { candidates }), ...this.queue.filter((one) => one !== match)];
    this.show();
  }

  inTurn(work) {
    this.sending = this.sending.then(work).catch((error) => void Promise.reject(error));
  }
}

export default async function (page) {
  const review = new Review(page);
  const [{ species }] = await Promise.all([get("/choices"), review.refill()]);
  const onchange = (event) => (location.hash = url`#/review${{ species: event.target.value }}`);
  const options = [["", "All species"], ...species.map((one) => [one.id, one.name])];
  return [heading("Review", review.status, species.length > 1 && select("species", options, page.query.species, { onchange, "aria-label": "Species" })), review.element];
}
