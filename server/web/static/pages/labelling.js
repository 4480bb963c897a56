import { get, post, url } from "../api.js";
import { colour, count, figure, fill, h, number, percent } from "../dom.js";
import { Stage, boxOf, distance, dot, loaded, outline, smallestAt, tag, takeBox } from "../stage.js";
import { ask, button, card, empty, field, form, heading, hint, input, row, select, toast } from "../ui.js";
import { jobList, uploader } from "../work.js";

const SCENES = [["trap", "Camera traps"], ["arena", "A fixed camera over an arena"], ["air", "A drone"]];
const TASKS = [["detector", "Finding animals"], ["classifier", "Naming species"], ["pose", "Keypoints"]];
const [REACH_PX, ROOM_FOR_NAME_PX, ENOUGH_TRIED] = [12, 45, 20];

/** One picture's boxes, classes and keypoints. Every change is made to `animals`, and then all is redrawn. */
class Editor {
  constructor({ classes, parts }) {
    Object.assign(this, { classes: classes.length ? classes : ["animal"], parts, animals: [], before: [], part: null });
    this.stage = Object.assign(new Stage("The picture to label", "drawing"), { click: (point) => this.click(point), drag: (point) => this.drag(point), onView: () => this.drawShapes() });
    this.panel = h(".stack");
    this.lastClass = this.classes[0];
  }

  open(image, { width, height, animals }) {
    Object.assign(this, { animals, chosen: animals[0], before: [], part: null });
    this.stage.show(image.src, width, height);
    this.stage.fit();
    this.draw();
  }

  change(how) {
    this.before.push(structuredClone(this.animals));
    how();
    this.draw();
  }

  undo() {
    if (this.before.length) [this.animals, this.part] = [this.before.pop(), null];
    this.choose(this.animals[0]);
  }

  choose(animal) {
    [this.chosen, this.part] = [animal, null];
    this.draw();
  }

  add(box) {
    if (Math.min(box[2] - box[0], box[3] - box[1]) < 2) return;
    this.change(() => this.animals.push((this.chosen = { name: this.lastClass, box, keypoints: this.parts.map(() => null) })));
  }

  remove() {
    if (this.chosen) this.change(() => ((this.animals = this.animals.filter((one) => one !== this.chosen)), (this.chosen = this.animals[0]), (this.part = null)));
  }

  setClass(name) {
    if (!name) return;
    if (!this.classes.includes(name)) this.classes.push(name);
    this.lastClass = name;
    this.change(() => this.chosen && (this.chosen.name = name));
  }

  /** Put down the keypoint that is being asked for (null if it is hidden), and ask for the next. */
  place(point) {
    if (this.part === null) return;
    this.change(() => {
      this.chosen.keypoints[this.part] = point;
      this.part = this.part + 1 < this.parts.length ? this.part + 1 : null;
    });
  }

  askFor(part) {
    if (this.chosen && this.parts.length) this.part = part;
    this.draw();
    this.stage.focus();
  }

  click(point) {
    if (this.part !== null) this.place(point);
    else this.choose(smallestAt(point, this.animals));
  }

  drag(start) {
    const { chosen, stage } = this;
    const near = (point) => point && distance(point, start) < REACH_PX * stage.pixel;
    const dragging = (apply) => {
      let begun;
      return { move: (point) => (begun ? (apply(point), this.drawShapes()) : ((begun = true), this.change(() => apply(point)))), end: () => {} };
    };
    const keypoint = chosen?.keypoints.findIndex(near) ?? -1;
    const corner = chosen ? corners(chosen.box).findIndex(near) : -1;
    if (keypoint >= 0) return dragging((point) => (chosen.keypoints[keypoint] = point));
    if (corner < 0) return stage.boxDrag(start, (box) => this.add(box));
    const opposite = corners(chosen.box)[3 - corner];
    return dragging((point) => (chosen.box = boxOf(opposite, point)));
  }

  drawShapes() {
    this.stage.draw(this.animals.map((one) => {
      const [paint, chosen] = [colour(Math.max(this.classes.indexOf(one.name), 0)), one === this.chosen];
      const hasRoom = (point) => one.keypoints.every((other) => !other || other === point || distance(point, other) > ROOM_FOR_NAME_PX * this.stage.pixel);
      return [
        outline(one.box, paint, chosen ? "bold" : "thin"), tag([one.box[0], Math.max(one.box[1], 22 * this.stage.pixel)], one.name, paint),
        chosen && corners(one.box).map((point) => dot(point, "#fff")),
        one.keypoints.map((point, part) => point && [dot(point, colour(part + 1), "small"), chosen && hasRoom(point) && tag(point, this.parts[part], colour(part + 1))]),
      ];
    }));
  }

  draw() {
    const swatch = (index) => h("i.swatch", { style: { background: colour(index) } });
    const option = (label, paint, pressed, action, key) =>
      button([h("span.row.tight", swatch(paint), label)], action, { key, "aria-pressed": `${pressed}` });
    const newClass = () => ask("A new class", field("Name", input("name", "", { required: true, maxlength: 200 })), "Add", ({ name }) => this.setClass(name.trim()));
    this.drawShapes();
    fill(this.panel,
      h(".tools", this.classes.map((name, index) =>
        option(name, index, name === (this.chosen?.name ?? this.lastClass), () => this.setClass(name), index < 9 ? `${index + 1}` : "")), button("New class…", newClass, { kind: "quiet" })),
      this.parts.length > 0 && [
        h("h3", "Keypoints"),
        h(".tools", this.parts.map((name, part) =>
          option(`${name}${this.chosen?.keypoints[part] ? " ✓" : ""}`, part + 1, part === this.part, () => this.askFor(part), part ? "" : "P"))),
        this.part === null ? hint("Choose a box, then a keypoint, and click where it is.")
          : row(h("b", `Click the ${this.parts[this.part]}`), button("It is hidden", () => this.place(null), { kind: "small", key: "H" })),
      ]);
  }
}

const corners = ([x1, y1, x2, y2]) => [[x1, y1], [x2, y1], [x1, y2], [x2, y2]];

function score(result) {
  const held = result.test ?? result.validation;
  if (result.picked != null) return [`Picked ${count(result.picked, "picture")} of ${number(result.examined)}.`, result.problems.slice(0, 5).map((one) => hint(one))];
  const tried = result.pictures?.test || result.pictures?.validation;
  const unseen = `${tried ? count(tried, "picture") : "pictures"} that it did not learn from`;
  const rough = tried < ENOUGH_TRIED && hint("With so few, the score is rough. Check more pictures to firm it up.");
  if (result.task === "pose") return [h("b", `Off by ${figure(held.mean_error_px)} pixels`), ` on average, in ${unseen}.`, rough];
  if (result.task === "classifier") return held.balanced_accuracy == null ? "Trained, with too few pictures to score it." : [h("b", `${percent(held.balanced_accuracy)} right`), ` in ${unseen}.`, rough];
  return [h("b", `Score ${percent(held.map50)}`), ` (mAP50). In ${unseen}, it finds ${percent(held.recall)} of the animals, and ${percent(held.precision)} of its boxes are right.`, rough];
}

async function setPage(page, name) {
  let set = await get(url`/labelling/${name}`);
  const [editor, status, desk, models, skipped] = [new Editor(set), h("span"), h("div"), h("div"), new Set()];
  const accepted = [];
  let image, callOff;
  const more = async () => (await post(url`/labelling/${name}/more`), jobs.update());
  const drawCounts = () => {
    fill(status, `${count(set.checked, "picture")} checked, ${number(set.pending.length)} to go`);
    fill(models, Object.entries(set.models).map(([task, path]) => hint(`The ${task} is saved as `, h("code", path))));
  };
  const next = async (first) => {
    image = null;
    callOff?.();
    drawCounts();
    if (set.pending.every((one) => skipped.has(one))) skipped.clear();
    const wanted = first ?? set.pending.find((one) => !skipped.has(one));
    tools.hidden = !wanted;
    if (!wanted) {
      return fill(desk, set.checked
        ? empty("All pictures are checked", "Train a model now, or pick more pictures to make it better.", button("Pick 40 more", more), accepted.length > 0 && button("Back to the last one", back, { key: "U" }))
        : empty("Choosing the most useful pictures", "They will appear here, with the computer's first guesses."));
    }
    const path = url`/labelling/${name}/pictures/${wanted}`;
    const [picture, guesses] = await Promise.all([loaded(`api${path}/jpeg`), get(path)]);
    for (const animal of guesses.animals) if (!editor.classes.includes(animal.name)) editor.classes.push(animal.name);
    if (!desk.contains(editor.stage.element)) fill(desk, editor.stage.element, under);
    editor.open(picture, guesses);
    image = desk.dataset.image = wanted;
  };
  const refresh = async () => ((set = await get(url`/labelling/${name}`)), image && set.pending.includes(image) ? drawCounts() : next());
  const accept = async () => {
    if (!image) return;
    const sent = image;
    image = null;
    try {
      set = await post(url`/labelling/${name}/pictures/${sent}`, { animals: editor.animals });
      accepted.push(sent);
    } catch (error) {
      if (error.status === 409) await refresh();
      else image = sent;
      throw error;
    }
    await next();
  };
  const back = async () => {
    const last = accepted.pop();
    if (!last) return toast("You have not accepted a picture on this visit.");
    set = await post(url`/labelling/${name}/pictures/${last}/reopen`);
    await next(last);
  };
  const actions = [
    ["Draw a box", "B", () => (callOff?.(), (callOff = takeBox(editor.stage, (box) => ((callOff = null), editor.add(box)))), toast("Click two opposite corners."))],
    ["Next box", "N", () => editor.choose(editor.animals[(editor.animals.indexOf(editor.chosen) + 1) % editor.animals.length])],
    ["Delete box", "X", () => editor.remove()], ["Undo", "Z", () => editor.undo()],
  ];
  const skip = () => image && (skipped.add(image), next());
  const tools = card("This picture", editor.panel, h("h3", "Boxes"), h(".tools", actions.map(([label, key, action]) => button(label, action, { key }))));
  const under = h(".player", row(button("All correct, next", accept, { kind: "primary", key: "A" }), button("Skip", skip, { key: "K" }), button("Back", back, { key: "U", title: "Open the picture that you accepted last" })),
    hint("Drag to draw a box, or drag a white corner to fix one. Scroll to zoom; Shift and drag to move about."));
  page.keys({
    ...Object.fromEntries(actions.map(([, key, action]) => [key.toLowerCase(), action])),
    ...Object.fromEntries([1, 2, 3, 4, 5, 6, 7, 8, 9].map((digit) => [digit, () => editor.setClass(editor.classes[digit - 1])])),
    a: accept, k: skip, u: back, p: () => editor.askFor(0), h: () => editor.place(null), Delete: () => editor.remove(), Escape: () => (callOff?.(), editor.choose(editor.chosen)),
  });
  const title = (job) => (job.kind === "pick" ? "Picking pictures" : `Training${job.result ? `: ${job.result.task}` : ""}`);
  const [jobs] = await Promise.all([jobList(page, ["pick", "train"], name, { title, result: score, onDone: refresh, most: 3 }), next()]);
  const train = async ({ task, minutes }) => (await post(url`/labelling/${name}/train`, { task, minutes: +minutes }), jobs.update());
  return [
    h("a.back", { href: "#/labelling" }, "← Labelling"), heading(name, status),
    h(".split", desk, h("div", tools, card("Train a model for this site", form(".stack", train,
      field("For", select("task", TASKS.slice(0, set.parts.length ? 3 : 2))),
      field("Minutes to learn", input("minutes", 10, { type: "number", min: 0.05, max: 1440, step: "any", required: true })),
      h("button", "Train")), jobs.element, models))),
  ];
}

export default async function (page) {
  if (page.args[0]) return setPage(page, page.args[0]);
  const [{ sets }, files] = await Promise.all([get("/labelling"), uploader("Photos or videos")]);
  const start = async ({ name, scene, count: wanted, parts }) => {
    const names = parts.split(",").map((part) => part.trim()).filter(Boolean);
    const job = await post("/labelling", { upload: await files.send(), name, scene, count: +wanted, parts: names });
    location.hash = url`#/labelling/${job.subject}`;
  };
  const line = (one) => h("li", h("div", h("a", { href: url`#/labelling/${one.name}` }, one.name)), h("small", `${one.checked} checked, ${one.pending} to go`));
  return [
    heading("Labelling", "Correct the computer's guesses on a few pictures, and it learns your site."),
    sets.length > 0 && card("Your sets", h("ul.lines", sets.map(line))),
    card("Start a set", form(".stack", start, files.element,
      h(".fields", field("Name of the set", input("name", "", { required: true, maxlength: 50 })), field("Taken by", select("scene", SCENES)),
        field("Pictures to check", input("count", 40, { type: "number", min: 1, max: 500, required: true }))),
      field("Keypoints (optional)", input("parts", "", { placeholder: "nose, left ear, right ear, tail base" }), "With commas between, the front of the body first and the back last."),
      row(h("button.primary", "Upload and pick pictures")))),
  ];
}
