// The drone page's orthomosaic, and the three kinds of marking on a map.

import { get, post, remove, url } from "../api.js";
import { colour, count, figure, fill, h, svg } from "../dom.js";
import { Stage, distance, dot, line, loaded, tag } from "../stage.js";
import { ask, button, card, checkbox, field, hint, input, row, select, stat, suggesting, table, toast } from "../ui.js";
import { jobList } from "../work.js";

const TILE = 512;
const ENOUGH_CHECKS = 10;

/** A stage that fetches finer tiles as it is zoomed. */
export function orthomosaic(map, kind) {
  const [stage, tiles, { width, height }] = [new Stage("The map", kind), new Map(), map.orthomosaic];
  const coarsest = Math.max(Math.ceil(Math.log2(Math.max(width, height) / TILE)), 0);
  const levels = Array.from({ length: coarsest + 1 }, () => svg("g"));
  stage.base.append(...[...levels].reverse());
  stage.onView = () => {
    if (!stage.element.isConnected) return;
    const level = Math.max(0, Math.min(coarsest, Math.floor(Math.log2(stage.pixel / devicePixelRatio) + 0.3)));
    const [side, [left, top, wide, tall]] = [TILE * 2 ** level, stage.view];
    for (let y = Math.max(top - (top % side), 0); y < Math.min(top + tall, height); y += side) {
      for (let x = Math.max(left - (left % side), 0); x < Math.min(left + wide, width); x += side) {
        const href = `api${map.path}/tiles/${level}/${Math.round(x / side)}/${Math.round(y / side)}?made=${map.made}`;
        const size = { width: Math.min(side, width - x), height: Math.min(side, height - y) };
        if (!tiles.has(href)) tiles.set(href, levels[level].appendChild(svg("image", { href, x, y, ...size, preserveAspectRatio: "none" })));
      }
    }
    levels.forEach((group, index) => group.setAttribute("visibility", index < level ? "hidden" : "visible"));
  };
  stage.show(null, width, height);
  return stage;
}

/** A stage for the map's pictures, with the controls that step through them. */
function pictureBrowser(page, map, onShow) {
  const browser = { stage: new Stage("A picture from the flight", "drawing") };
  const chooser = select("image", map.pictures.map(({ name }) => name), null, { "aria-label": "Picture", onchange: () => browser.show(chooser.value) });
  browser.show = async (name) => {
    const picture = map.pictures.find((one) => one.name === name);
    if (!picture) return;
    chooser.value = name;
    const image = await loaded(`api${map.path}${url`/picture${{ image: name }}`}`);
    if (chooser.value !== name) return;
    browser.picture = picture;
    browser.stage.show(image.src, picture.width, picture.height);
    browser.stage.fit();
    onShow(picture);
  };
  const step = (by) => () => browser.show(map.pictures.at((chooser.selectedIndex + by) % map.pictures.length).name);
  page.keys({ n: step(1), p: step(-1) });
  browser.controls = h(".row.under", button("Previous", step(-1), { key: "P" }), chooser, button("Next", step(1), { key: "N" }));
  return browser;
}

export async function control(page, map) {
  let saved = await get(`${map.path}/control`);
  let [crs, unmarked, chosen] = [saved.crs, [], saved.marks[0]?.point];
  const list = h("ul.lines.short");
  const points = () => [...new Map([...saved.marks, ...unmarked].map(({ point, x, y, z }) => [point, { point, x, y, z }])).values()];
  const isHere = (mark) => [browser.picture.name, browser.picture.name.split("/").at(-1)].some((name) => name.toLowerCase() === mark.image.toLowerCase());
  const draw = () => {
    const paint = (name) => colour(points().findIndex(({ point }) => point === name));
    browser.stage.draw(saved.marks.filter(isHere).map(({ point, pixel_x, pixel_y }) => [dot([pixel_x, pixel_y], paint(point), "small"), tag([pixel_x, pixel_y], point, paint(point))]));
    fill(list, points().map(({ point }) => {
      const marks = saved.marks.filter((mark) => mark.point === point);
      return h("li", button([h("i.swatch", { style: { background: paint(point) } }), point.slice(0, 14)], () => ((chosen = point), draw()), { kind: "small", title: point, "aria-pressed": `${point === chosen}` }),
        h("div", h("small", `in ${count(marks.length, "picture")}`)),
        marks.some(isHere) && button("Unmark", () => save(without(point)), { kind: "small.quiet", "aria-label": `Unmark ${point} here` }));
    }));
  };
  const without = (point) => saved.marks.filter((mark) => mark.point !== point || !isHere(mark));
  const save = async (marks) => {
    unmarked = points();
    try {
      saved = await post(`${map.path}/control`, { version: saved.version, crs, marks });
    } catch (error) {
      if (error.status === 409) saved = await get(`${map.path}/control`);
      throw error;
    } finally {
      draw();
    }
  };
  const browser = pictureBrowser(page, map, draw);
  browser.stage.click = ([pixel_x, pixel_y]) => {
    const target = points().find(({ point }) => point === chosen);
    if (!target) return toast("Add a control point first, then click where it is.");
    return save([...without(chosen), { ...target, image: browser.picture.name, pixel_x, pixel_y }]);
  };
  const numeric = (name, required) => input(name, "", { type: "number", step: "any", required });
  const add = () => ask("A surveyed point", [
    field("Name", input("point", `point-${points().length + 1}`, { required: true, maxlength: 60 })),
    field("Coordinate system", input("crs", crs, { required: true, readonly: saved.marks.length > 0 }), "EPSG:4326 is plain latitude and longitude. A UTM zone is like WGS84 UTM 37S."),
    field("Latitude or northing", numeric("y", true)), field("Longitude or easting", numeric("x", true)), field("Height in metres (optional)", numeric("z", false)),
  ], "Add", (given) => {
    [crs, chosen] = [given.crs, given.point.trim()];
    unmarked = [...unmarked, { point: chosen, x: +given.x, y: +given.y, z: given.z === "" ? null : +given.z }];
    draw();
  });
  const [jobs] = await Promise.all([jobList(page, "map", map.name, { title: () => "Making the map", most: 1, onDone: page.reload }), browser.show(map.pictures[0]?.name)]);
  const again = async () => ((await post(`${map.path}/again`)).job ? jobs.update() : toast("The station will now make this map again."));
  const { check_median_m, wrong_marks = [] } = map.summary;
  return h(".split", h("div", browser.stage.element, browser.controls), h("div",
    card("Control points", hint("Choose a point, then click it in each picture that shows it. Three points in three pictures each are the least; five are better."),
      list, row(button("Add a point", add))),
    card("Use them", row(button("Make the map again", again, { kind: "primary" })), jobs.element,
      check_median_m != null && hint(`A point that is left out lands ${figure(check_median_m)} m from its surveyed place (median).`),
      wrong_marks.map((mark) => h("p.caution", `Looks wrong: ${mark.point}${mark.image ? ` in ${mark.image}` : ""}`)))));
}

export async function ground(page, map) {
  const [stage, palette, overlay] = [orthomosaic(map, "drawing"), h(".tools"), svg("image", { ...map.orthomosaic, pixel_m: null, opacity: 0.55, preserveAspectRatio: "none" })];
  let { strokes, classified } = await get(`${map.path}/strokes`);
  const labels = [...new Set([...strokes.map(({ label }) => label), ...(strokes.length ? [] : ["trail", "grass"])])];
  let [label, corner] = [labels[0], null];
  const paint = (name) => colour(labels.includes(name) ? labels.indexOf(name) : labels.push(name) - 1);
  const draw = () => {
    stage.draw(strokes.map((one) => line(one.points, paint(one.label), "brush")));
    fill(palette, labels.map((name, index) => button(h("span.row.tight", h("i.swatch", { style: { background: paint(name) } }), name), () => choose(name),
      { key: index < 9 ? `${index + 1}` : "", "aria-pressed": `${name === label}` })), button("New class…", newClass, { kind: "quiet" }));
  };
  const choose = (name) => name && (paint((label = name)), draw());
  const newClass = () => ask("A new class", field("Name", suggesting(input("name", "", { required: true, maxlength: 60 }), ["bare ground", "bush", "tree", "water", "road"])), "Add", ({ name }) => choose(name.trim()));
  const take = (answer) => (({ strokes } = answer), draw());
  const add = async (points) => take(await post(`${map.path}/strokes`, { label, points }));
  const erase = async () => strokes.length && take(await remove(`${map.path}/strokes/${strokes.at(-1).id}`));
  stage.drag = (start) => {
    const points = [start];
    const move = (point) => distance(point, points.at(-1)) > 3 * stage.pixel && points.push(point) && fill(stage.draft, line(points, paint(label), "brush"));
    return { move, end: (point) => add([...points.slice(0, 4000), point]) };
  };
  stage.click = (point) => (corner ? add([corner, point], (corner = null)) : (corner = point));
  stage.hover = (point) => fill(stage.draft, corner && line([corner, point], paint(label), "brush"));
  const result = ({ classes, held_out_accuracy }, job) => {
    if (classified) overlay.setAttribute("href", `api${map.path}${url`/ground${{ colours: classes.map((one) => paint(one.class).slice(1)).join(), job: job.id }}`}`);
    return [table(["Class", "#Area"], classes.map((one) => [one.class, `${figure(one.area_m2)} m²`])),
      hint(held_out_accuracy == null ? "Paint two strokes of each class to get a score." : `${Math.round(100 * held_out_accuracy)}% right on strokes it did not learn from.`)];
  };
  const jobs = await jobList(page, "ground", map.name, { title: () => "Ground classes", result, most: 1 });
  const learn = async () => ((classified = await post(`${map.path}/ground`)), jobs.update());
  const shown = checkbox("shown", "Show the classes", true);
  shown.onchange = (event) => overlay.setAttribute("visibility", event.target.checked ? "visible" : "hidden");
  page.keys({ z: erase, Escape: () => ((corner = null), fill(stage.draft)), ...Object.fromEntries([1, 2, 3, 4, 5, 6, 7, 8, 9].map((digit) => [digit, () => choose(labels[digit - 1])])) });
  stage.base.append(overlay);
  draw();
  return h(".split", stage.element, h("div",
    card("Paint", hint("Drag a few strokes over each kind of ground, the plain ground too. Scroll to zoom; Shift and drag to move about."), palette, row(button("Undo a stroke", erase, { key: "Z" }))),
    card("Learn", row(button("Classify the ground", learn, { kind: "primary" }), shown), jobs.element)));
}

function histogram(errors) {
  const rough = Math.max(...errors, 0.01) / 9;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((one) => one * power >= rough);
  const counts = Array.from({ length: 10 }, (_, bin) => errors.filter((error) => Math.floor(error / step) === bin).length);
  const tall = (n) => (80 * n) / Math.max(...counts);
  return svg("svg.histogram", { viewBox: "0 0 440 120", role: "img", "aria-label": "How many checks had each error" },
    counts.map((n, bin) => n > 0 && [svg("rect", { x: 21 + 40 * bin, y: 98 - tall(n), width: 38, height: tall(n), rx: 3 }), svg("text", { x: 40 + 40 * bin, y: 93 - tall(n), "text-anchor": "middle" }, `${n}`)]),
    svg("path", { d: "M20 98.500h400", stroke: "#c6cabd" }),
    [0, 2, 4, 6, 8, 10].map((bin) => svg("text", { x: 20 + 40 * bin, y: 114, "text-anchor": "middle" }, `${figure(bin * step)} m`)));
}

export async function accuracy(page, map) {
  const [onMap, prompt, results] = [orthomosaic(map, "drawing"), h("b", { role: "status" }), h("div")];
  let [found, spot] = [await get(`${map.path}/checks`), null];
  const draw = () => {
    const { checks, errors } = found;
    fill(prompt, spot ? "2. Click the same spot on the map" : "1. Click a sharp spot on the ground in the picture");
    browser.stage.draw(checks.filter((one) => one.image === browser.picture.name).map((one) => dot(one.in_picture, colour(3), "small")), spot && dot(spot, colour(0), "small"));
    const { corners } = browser.picture;
    const footprint = corners && [line([...corners, corners[0]], "#fff"), line(corners.slice(0, 2), colour(0), "bold"),
      tag(corners[0].map((at, axis) => (at + corners[1][axis]) / 2), "top of the picture", colour(0))];
    onMap.draw(footprint, checks.map((one) => [line([one.on_map, one.cast], colour(2)), dot(one.on_map, colour(3), "small"), tag(one.on_map, `${figure(one.error_m)} m`, "#fff")]));
    fill(results, card("Error", errors ? h(".headline",
      h(".stack", h(".stats", stat(`${figure(errors.median_m)} m`, "median"), stat(`${figure(errors.p95_m)} m`, "95th percentile"), stat(`${figure(errors.worst_m)} m`, "worst"), stat(checks.length, checks.length === 1 ? "check" : "checks")),
        hint("This is how well pictures agree with the map, your clicks' own error included. It does not show whether the whole map is shifted: control points do.",
          checks.length < ENOUGH_CHECKS && ` Make at least ${ENOUGH_CHECKS} checks, all over the map.`)),
      histogram(checks.map((one) => one.error_m))) : hint("No checks yet. Zoom in on both sides, and choose spots such as stones or the corners of paths.")));
  };
  const browser = pictureBrowser(page, map, ({ middle }) => ((spot = null), middle && onMap.look(middle, 1.5), draw()));
  const take = (answer) => (([found, spot] = [answer, null]), draw());
  const undo = async () => take(spot || !found.checks.length ? found : await remove(`${map.path}/checks/${found.checks.at(-1).id}`));
  browser.stage.click = (point) => ((spot = point), draw());
  onMap.click = async (on_map) => (spot ? take(await post(`${map.path}/checks`, { image: browser.picture.name, in_picture: spot, on_map })) : toast("Click the spot in the picture first."));
  page.keys({ z: undo });
  [browser.stage, onMap].forEach((stage) => stage.element.classList.add("medium"));
  await browser.show(map.pictures[0]?.name);
  return [h(".row.apart.under", prompt, button("Undo", undo, { kind: "small", key: "Z" })), h(".halves", h("div", browser.stage.element, browser.controls), onMap.element), results];
}
