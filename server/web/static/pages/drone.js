import { get, post, url } from "../api.js";
import { colour, count, figure, fill, h } from "../dom.js";
import { dot, line, tag } from "../stage.js";
import { button, card, checkbox, empty, field, form, heading, hint, input, link, row, stat, tabs } from "../ui.js";
import { jobList, uploader } from "../work.js";
import { accuracy, control, ground, orthomosaic } from "./drone_marks.js";

const [TRAIL_S, MOST_NAMED] = [10, 15];

/** Where a track is at a time; null outside its span. */
function positionAt({ times_s, points }, time) {
  const after = times_s.findIndex((one) => one >= time);
  if (after < 0 || time < times_s[0]) return null;
  const before = Math.max(after - 1, 0);
  const share = (time - times_s[before]) / (times_s[after] - times_s[before] || 1);
  return points[before].map((from, axis) => from + share * (points[after][axis] - from));
}

async function animals(page, map) {
  const [{ tracks }, stage, clock] = [await get(`${map.path}/tracks`), orthomosaic(map), h("small")];
  const { summary } = map;
  const facts = card("This map",
    h(".stats", stat(`${summary.registered} of ${summary.images}`, "pictures in the 3D model"), stat(summary.animals ?? 0, "animals"),
      summary.map_error_m != null && stat(`${figure(summary.map_error_m)} m`, "expected error"), map.on_earth && stat(`${figure(100 * map.orthomosaic.pixel_m)} cm`, "a pixel")),
    tracks.length > MOST_NAMED && hint("Zoom in to see each animal's number."),
    summary.place && hint(summary.place), summary.notes.map((note) => h("p.caution", note)), !tracks.length && hint("No animals were tracked on this flight."));
  if (!tracks.length) return h(".split", stage.element, facts);
  const [first, last] = [Math.min(...tracks.map((one) => one.times_s[0])), Math.max(...tracks.map((one) => one.times_s.at(-1)))];
  const draw = () => {
    const time = +slider.value;
    const seen = tracks.map((track) => [track, positionAt(track, time)]).filter(([, at]) => at);
    fill(clock, `${(time - first).toFixed(1)} s · ${count(seen.length, "animal")}`);
    stage.draw(seen.map(([track, at]) => [
      line([...track.points.filter((_, index) => track.times_s[index] <= time && track.times_s[index] > time - TRAIL_S), at], colour(track.animal)),
      dot(at, colour(track.animal), "small"), (seen.length <= MOST_NAMED || stage.zoom > 3) && tag(at, `${track.animal}`, colour(track.animal)),
    ]));
  };
  const slider = input("time", first, { type: "range", min: first, max: last, step: "any", "aria-label": "Time", oninput: draw });
  let playing;
  const play = () => {
    const run = (playing = playing ? null : { from: +slider.value < last ? +slider.value : first, began: performance.now() });
    playButton.firstChild.data = run ? "Pause" : "Play";
    const tick = () => {
      if (!run || run !== playing || page.signal.aborted) return;
      const time = run.from + (performance.now() - run.began) / 1000;
      slider.value = time;
      draw();
      if (time >= last) play();
      else requestAnimationFrame(tick);
    };
    tick();
  };
  const playButton = button("Play", play, { key: "Space" });
  page.keys({ " ": play });
  stage.base.append(...tracks.map((track) => line(track.points, colour(track.animal), "faint")));
  const fetchTiles = stage.onView;
  stage.onView = () => (fetchTiles(), draw());
  draw();
  return h(".split", h("div", stage.element, h(".player", playButton, slider, clock)), facts);
}

const VIEWS = [["animals", "Animals", animals], ["control", "Control points", control], ["ground", "Ground classes", ground], ["accuracy", "Accuracy check", accuracy]];

async function mapPage(page, name, chosen) {
  const map = { name, path: url`/maps/${name}`, ...(await get(url`/maps/${name}`)) };
  const href = (id) => url`#/drone/${name}/${id}`;
  const [id, , view] = VIEWS.find(([one]) => one === chosen) ?? VIEWS[0];
  const lacking = id !== "control" && (!map.orthomosaic
    ? empty("This map has no picture from above", "It needs photos or video in which the camera looks down.")
    : id !== "animals" && !map.on_earth && empty("This map has no place or scale yet", "Mark at least three control points, and make it again.", link("Mark control points", href("control"), "primary")));
  return [h("a.back", { href: "#/drone" }, "← Drone"), heading(name), tabs(VIEWS.map(([one, label]) => [label, href(one)]), href(id)), lacking || (await view(page, map))];
}

export default async function (page) {
  if (page.args[0]) return mapPage(page, ...page.args);
  const [{ maps }, files, jobs] = await Promise.all([
    get("/maps"), uploader("Photos, or videos with their flight logs", { help: "Add gcp_list.txt if you have control points." }),
    jobList(page, "map", null, { result: (_, job) => link("Open the map", url`#/drone/${job.subject}`, "small"), most: 2 }),
  ]);
  const start = async ({ name, find }) => (await post("/maps", { upload: await files.send(), name, animals: !!find }), jobs.update());
  return [
    heading("Drone", "Flights become maps, with each animal's path on them. Drones that sync with this station appear by themselves."),
    maps.length > 0 && card("Your maps", h("ul.lines", maps.map((name) => h("li", h("a", { href: url`#/drone/${name}` }, name))))),
    card("Map a flight", form(".stack", start, files.element, h(".fields", field("Name of the map", input("name", "", { required: true, maxlength: 50 })), h("div")),
      checkbox("find", "Find and follow the animals in videos", true), row(h("button.primary", "Upload and map"))), jobs.element),
  ];
}
